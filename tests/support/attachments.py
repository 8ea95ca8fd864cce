"""Files to attach, and what a model was given of them."""

import base64
import io

from PIL import Image


def image(format="PNG", size=(40, 30), mode="RGB", colour="red", **options):
    file = io.BytesIO()
    Image.new(mode, size, colour).save(file, format, **options)
    return file.getvalue()


def data_url(content, media_type="image/png"):
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


async def attach(user, name, content):
    return (await user.call("POST", "/v1/attachments", params={"name": name}, content=content))["id"]


def _parts(request):
    for message in request.body["messages"][1:]:
        content = message["content"] or ""
        yield from [{"type": "text", "text": content}] if isinstance(content, str) else content


def images_in(request):
    images = []
    for part in _parts(request):
        if part["type"] == "image_url":
            header, _, data = part["image_url"]["url"].partition(",")
            images.append(Image.open(io.BytesIO(base64.b64decode(data))))
            assert header == f"data:{images[-1].get_format_mimetype()};base64"
    return images


def text_in(request):
    return "\n".join(part["text"] for part in _parts(request) if part["type"] == "text")
