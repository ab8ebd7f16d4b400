"""Small PDFs, written by hand. A page is its content stream, which may use the font /F and the picture /I."""

import hashlib

# Two pixels side by side: red, and blue.
_PICTURE = b"/Subtype /Image /Width 2 /Height 1 /ColorSpace /DeviceRGB /BitsPerComponent 8", b"\xff\0\0\0\0\xff"
# What the format fills a password up with.
_PADDING = bytes.fromhex("28BF4E5E4E758A4164004E56FFFA01082E2E00B6D0683E802F0CA9FE6453697A")

SCAN = b"q 612 0 0 792 0 0 cm /I Do Q "
DRAWING = b"100 100 50 50 re f "


def lines(*texts):
    """Latin-1, but for `~`, which is a character outside the basic plane, and `^`, which is one for private use."""
    shown = b" T* ".join(b"<%b> Tj" % text.encode("latin-1").hex().encode() for text in texts)
    return b"BT /F 8 Tf 10 TL 20 700 Td %b ET " % shown


def pdf(*pages, annotations=(), catalog=b"", password=None):
    """`annotations` are dictionaries for the first page. A `password` of b"" encrypts a file that anyone may open."""
    objects = [b"", b""]
    key, encryption = (b"", b"") if password is None else _encryption(password)

    def add(body):
        objects.append(body)
        return b"%d 0 R" % len(objects)

    def stream(entries, data):
        if key:
            data = _rc4(hashlib.md5(key + (len(objects) + 1).to_bytes(5, "little")).digest()[:10], data)
        return add(b"<< %b /Length %d >>\nstream\n%b\nendstream" % (entries, len(data), data))

    characters = stream(b"", b"2 beginbfchar <7E> <D83DDE00> <5E> <E000> endbfchar")
    font = add(
        b"<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica /Encoding /WinAnsiEncoding /ToUnicode %b >>" % characters
    )
    resources = b"<< /Font << /F %b >> /XObject << /I %b >> >>" % (font, stream(*_PICTURE))
    marks = [add(b"<< /Type /Annot /Rect [10 10 90 30] %b >>" % annotation) for annotation in annotations]
    fields = b" ".join(mark for mark, annotation in zip(marks, annotations, strict=True) if b"/Widget" in annotation)
    page = b"<< /Type /Page /Parent 2 0 R /MediaBox [0 0 612 792] /Resources %b /Contents %b /Annots [%b] >>"
    kids = [
        add(page % (resources, stream(b"", content), b"" if index else b" ".join(marks)))
        for index, content in enumerate(pages)
    ]
    form = b"/AcroForm << /Fields [%b] >>" % fields if fields else b""
    objects[0] = b"<< /Type /Catalog /Pages 2 0 R %b %b >>" % (form, catalog)
    objects[1] = b"<< /Type /Pages /Count %d /Kids [%b] >>" % (len(kids), b" ".join(kids))
    return _file(objects, encryption)


def _file(objects, trailer):
    file, table = bytearray(b"%PDF-1.7\n"), [b"0000000000 65535 f \n"]
    for number, body in enumerate(objects, 1):
        table.append(b"%010d 00000 n \n" % len(file))
        file += b"%d 0 obj\n%b\nendobj\n" % (number, body)
    ending = b"xref\n0 %d\n%btrailer\n<< /Size %d /Root 1 0 R %b >>\nstartxref\n%d\n%%%%EOF\n"
    return bytes(file) + ending % (len(table), b"".join(table), len(table), trailer, len(file))


def _encryption(password):
    """Return the key and the trailer's entries, by the format's first revision of 40-bit RC4."""
    owner, permissions = bytes(32), -44
    key = hashlib.md5((password + _PADDING)[:32] + owner + permissions.to_bytes(4, "little", signed=True) + b"id")
    user = _rc4(key.digest()[:5], _PADDING)
    entries = b"/ID [(id) (id)] /Encrypt << /Filter /Standard /V 1 /R 2 /P %d /O <%b> /U <%b> >>"
    return key.digest()[:5], entries % (permissions, owner.hex().encode(), user.hex().encode())


def _rc4(key, data):
    state, j = list(range(256)), 0
    for i in range(256):
        j = (j + state[i] + key[i % len(key)]) % 256
        state[i], state[j] = state[j], state[i]
    result, j = bytearray(), 0
    for count, byte in enumerate(data, 1):
        i = count % 256
        j = (j + state[i]) % 256
        state[i], state[j] = state[j], state[i]
        result.append(byte ^ state[(state[i] + state[j]) % 256])
    return bytes(result)
