"""The shapes of the replies that are built as plain JSON. A test holds real replies to them, field by field.

Where a list mixes kinds of objects, one type has the fields of them all, and its `type` says which apply.
"""
