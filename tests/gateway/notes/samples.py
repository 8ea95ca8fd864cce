"""Small PDF and DOCX files."""

import io
import zipfile
import zlib


def pdf(*pages, locked=False, padding_mib=0, font=""):
    """A page is its line of text, or None for one that holds only a picture. `font` adds to the font."""
    kids = " ".join(f"{4 + 2 * number} 0 R" for number in range(len(pages)))
    objects = [
        "<< /Type /Catalog /Pages 2 0 R >>",
        f"<< /Type /Pages /Kids [{kids}] /Count {len(pages)} >>",
        f"<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica {font} >>",
    ]
    for line in pages:
        picture = "q 90 0 0 90 0 0 cm BI /W 1 /H 1 /BPC 8 /CS /G ID x EI Q"
        drawn = f"BT /F1 9 Tf 20 700 Td ({line}) Tj ET" if line else picture
        packer = zlib.compressobj(1)
        parts = [drawn.encode(), *[b" " * 2**20] * padding_mib]
        packed = (b"".join(map(packer.compress, parts)) + packer.flush()).decode("latin-1")
        objects += [
            f"<< /Type /Page /Parent 2 0 R /MediaBox [0 0 612 792] /Contents {len(objects) + 2} 0 R "
            "/Resources << /Font << /F1 3 0 R >> >> >>",
            f"<< /Length {len(packed)} /Filter /FlateDecode >>\nstream\n{packed}\nendstream",
        ]
    objects.append(f"<< /Filter /Standard /V 1 /R 2 /P -4 /O <{'ab' * 32}> /U <{'cd' * 32}> >>")
    file, table = "%PDF-1.4\n", "0000000000 65535 f \n"
    for number, body in enumerate(objects, 1):
        table += f"{len(file):010} 00000 n \n"
        file += f"{number} 0 obj\n{body}\nendobj\n"
    lock = f"/Encrypt {len(objects)} 0 R /ID [<00> <00>]" if locked else ""
    trailer = f"<< /Size {len(objects) + 1} /Root 1 0 R {lock} >>"
    return (
        f"{file}xref\n0 {len(objects) + 1}\n{table}trailer\n{trailer}\nstartxref\n{len(file)}\n%%EOF".encode(
            "latin-1"
        )
    )


def docx(*body):
    file = io.BytesIO()
    with (
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("word/document.xml", "w") as part,
    ):
        part.write(
            b'<w:document xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main"><w:body>'
        )
        for piece in body:
            part.write(piece.encode())
        part.write(b"</w:body></w:document>")
    return file.getvalue()


def paragraph(text, style="Normal"):
    return f'<w:p><w:pPr><w:pStyle w:val="{style}"/></w:pPr><w:r><w:t>{text}</w:t></w:r></w:p>'
