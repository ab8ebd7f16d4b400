"""The grammar of an object's members and of an array's items, whatever their spelling."""

from collections.abc import Sequence

from runtime.grammar.lark import EMPTY, Rules, optional, repeats, sequence

# A rule's parameter has this many bits in which to note the keys that have been written.
_BITS = 64
_COUNTER_BITS = 16


def any_order(rules: Rules, known: Sequence[str], required: int, others: Sequence[str], separator: str) -> str:
    """The first `required` of `known`, any of the rest, and any number of `others`, in whatever order the model likes.

    No known member comes twice, as far as the bits reach. Required ones beyond that are counted off in their order.
    """
    if not (known or others):
        return ""
    some, rest = rules.name(), rules.name()
    bits = min(len(known), _BITS if required <= _BITS else _BITS - _COUNTER_BITS)
    counter, counted = f"[{bits}:{_BITS}]", known[bits:required]
    options = [f"{item} {rest}::set_bit({bit}) %if bit_clear({bit})" for bit, item in enumerate(known[:bits])]
    options += [f"{item} {rest}::incr({counter}) %if eq({counter}, {turn})" for turn, item in enumerate(counted)]
    options += [f"{item} {rest}::_" for item in (*known[max(bits, required) :], *others)]
    done = f"is_ones([0:{min(required, bits)}])"
    done = f"and({done}, eq({counter}, {len(counted)}))" if counted else done
    full = done if counted else f"is_ones([0:{bits}])"
    may_go_on = "" if others or len(known) > max(bits, required) else f"%if not({full})"
    rules.add(
        f"{some}::_ : {' | '.join(options)}",
        f"{rest}::_ : {EMPTY} {f'%if {done}' if required else ''} | {separator} {some}::_ {may_go_on}",
    )
    first = rules.rule(f"{some}::0x0")
    return first if required else optional(first)


def listing(rules: Rules, first: Sequence[str], rest: str | None, least: int, most: int | None, separator: str) -> str:
    """From `least` to `most` items: those of `first`, and then any number of `rest`."""
    first = first[:most]
    tail = ""
    if rest and (most is None or most > len(first)):
        more = repeats(max(least - len(first) - 1, 0), None if most is None else most - len(first) - 1)
        # llguidance refuses {0,0}.
        tail = sequence(separator if first else "", rest, f"({sequence(separator, rest)}){more}" * (more != "{0,0}"))
        tail = tail if least > len(first) else optional(tail)
    for place in reversed(range(len(first))):
        tail = rules.rule(sequence(separator if place else "", first[place], tail))
        tail = tail if place < least else optional(tail)
    return tail
