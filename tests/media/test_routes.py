"""Pictures and audio on every route. The echo model recites what a file spells, which shows what it was given."""

import io
import wave

import numpy as np
import openai
import pillow_heif
import pytest
from openai.types.audio import TranscriptionVerbose
from PIL import Image

from api.dialects.openai.transcription import Convention, TranscriptionForm
from tests.dialects.routes import CHAT, COMPLETIONS, INFILL, MESSAGES, NATIVE, RESPONSES, chat_routes, refusal
from tests.media.recordings import recorded, tone
from tests.media.site import site
from tests.support import projector
from tests.support.echo import CHATML_TAIL, cue
from tests.support.projector import clip, data_url, encoded, picture, spelt
from tests.support.server import serving

pillow_heif.register_heif_opener()

MARKER = "<__media__>"
CAT = picture("cat")
HI, OK = {"role": "user", "content": "hi"}, {"role": "assistant", "content": "ok"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("routes")


@pytest.fixture(scope="module")
def server(folder, echo_model):
    projector.write(str(folder / "mmproj.gguf"))
    flags = f"""
        -m {echo_model} --mmproj {folder}/mmproj.gguf -c 4096 -np 1 -n 64 --media-path {folder}
        --media-allow-private-urls --max-media 4 --max-audio-seconds 45
    """
    with serving(folder, *flags.split()) as server:
        yield server


def text(words):
    return {"type": "text", "text": words}


def user(*parts):
    return {"role": "user", "content": list(parts)}


def shown(file=CAT, url=None):
    return {"type": "image_url", "image_url": {"url": url or data_url(file), "detail": "low"}}


def around(*parts, spelling="cat"):
    """A message that makes the model say `<`, whatever the parts spell, and `>`."""
    return user(text("<"), *parts, text(cue(f"<{spelling}>").removeprefix(f"<{spelling}")))


def say(server, route, *history):
    return route.say(server, "", messages=history, input=history)


def refused(server, route, *history):
    return refusal(route.send(server, messages=history, input=history))


def prompt(server, *history):
    return server.post("/apply-template", messages=history)["prompt"]


@pytest.mark.parametrize(
    ("route", "part"),
    [
        (CHAT, shown()),
        (CHAT, {"type": "image_url", "image_url": encoded(CAT)}),
        (CHAT, shown(url=data_url(picture("cat", format="BMP"), "image/jpeg"))),
        (CHAT, shown(picture("cat", format="HEIF"))),
        (CHAT, shown(picture("cat", format="AVIF"))),
        (CHAT, {"type": "file", "file": {"file_data": data_url(CAT)}}),
        (CHAT, {"type": "image", "data": encoded(CAT), "mimeType": "image/png"}),
        (MESSAGES, {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": encoded(CAT)}}),
        (MESSAGES, {"type": "document", "source": {"type": "content", "content": [shown()]}}),
        (RESPONSES, {"type": "input_image", "image_url": data_url(CAT), "detail": "auto", "file_id": None}),
    ],
)
def test_a_picture_stands_where_it_was_sent(server, route, part):
    assert say(server, route, around(part)) == "<cat>"


@pytest.mark.parametrize(
    ("route", "part"),
    [
        (CHAT, {"type": "input_audio", "input_audio": {"data": encoded(clip("purr")), "format": "wav"}}),
        (CHAT, shown(clip("purr"))),
        (RESPONSES, {"type": "audio_url", "audio_url": {"url": data_url(clip("purr"), "audio/wav")}}),
    ],
)
def test_audio_and_pictures_keep_their_order(server, route, part):
    spelling = f"cat{spelt('purr', 'audio')}dog"
    assert say(server, route, around(shown(), part, shown(picture("dog")), spelling=spelling)) == f"<{spelling}>"


@chat_routes
def test_a_tools_result_holds_a_picture(server, route):
    tail = CHATML_TAIL + len('\n\nNow answer "hi" in plain text, unless you need another function.')
    content = [text("<"), shown(), text(cue("<cat>", tail).removeprefix("<cat"))]
    call = {"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "look", "input": {}}]}
    result = {
        CHAT: {"role": "tool", "tool_call_id": "c", "content": content},
        MESSAGES: user({"type": "tool_result", "tool_use_id": "c", "content": content}),
        RESPONSES: {"type": "function_call_output", "call_id": "c", "output": content},
    }
    assert say(server, route, HI, call, result[route]) == "<cat>"


@chat_routes
def test_counts_and_overflows_include_pictures_in_the_history(server, route):
    def count(*parts):
        history = [{"role": "system", "content": [*parts]}, user(*parts), OK, HI]
        path = route.path + ("/count_tokens" if route is MESSAGES else "/input_tokens")
        return server.post(path, messages=history, input=history)["input_tokens"]

    assert count(text("a"), shown(), text("b")) == count(text("acatb"))
    large = shown(picture(*["x" * 50] * 30))
    assert "4096" in refused(server, route, user(large, large, large))


def test_the_template_shows_a_marker_and_a_clients_marker_is_text(server):
    assert f"a{MARKER}b" in prompt(server, user(text("a"), shown(), text("b")))
    assert say(server, CHAT, around(shown(), text(MARKER), shown(), spelling=f"cat{MARKER}cat")) == f"<cat{MARKER}cat>"


@pytest.mark.parametrize("route", [NATIVE, COMPLETIONS], ids=lambda route: route.path)
def test_multimodal_data_goes_to_the_markers(server, route):
    spelling = f"a cat says {spelt('purr', 'audio')}"
    marked = f"a {MARKER} says {MARKER}" + cue(spelling, 0).removeprefix(spelling)
    files = [encoded(CAT), encoded(clip("purr"))]
    assert route.say(server, "", prompt={"prompt_string": marked, "multimodal_data": files}) == spelling
    too_few = {"prompt_string": marked, "multimodal_data": files[:1]}
    assert "it has 2, for 1" in refusal(route.send(server, prompt=too_few))
    broken = {"prompt_string": marked, "multimodal_data": [files[0], ""]}
    assert "`prompt[1].multimodal_data[1]`" in refusal(route.send(server, prompt=["a", broken]))


def test_routes_that_work_on_text_refuse_files(server):
    marked = {"prompt_string": f"a{MARKER}b", "multimodal_data": [encoded(CAT)]}
    assert server.post("/completion", prompt=marked, n_predict=0)["prompt"] == "ab"
    assert "`echo`" in refusal(COMPLETIONS.send(server, prompt=marked, echo=True))
    assert "`input_prefix`" in refusal(INFILL.send(server, input_prefix=marked))
    assert "`content`" in refusal(server.http.post("/tokenize", json={"content": marked}))


def test_a_stored_response_keeps_its_pictures(server):
    first = server.post("/v1/responses", input=[user(shown(), shown(picture("mouse")))], store=True, max_tokens=1)
    later = {"previous_response_id": first["id"], "input": [HI]}
    whole = [user(text("catmouse")), *first["output"], HI]
    assert server.post("/v1/responses/input_tokens", **later) == server.post("/v1/responses/input_tokens", input=whole)


def test_a_file_can_be_named_by_its_url(server, folder):
    (folder / "dog.png").write_bytes(picture("dog"))
    with site({"/cat.png": CAT}) as web:
        parts = {"type": "image", "source": {"type": "url", "url": f"{web.url}/cat.png"}}, shown(url="file://dog.png")
        assert say(server, MESSAGES, around(*parts, spelling="catdog")) == "<catdog>"


def input_tokens(server, part):
    return server.post("/v1/chat/completions/input_tokens", messages=[user(part)])["input_tokens"]


def test_a_browsers_recording_takes_the_tokens_of_the_same_wav(server):
    files = tone("webm", "libopus", streamed=True, live="1"), tone("wav", "pcm_s16le")
    webm, wav = ({"type": "input_audio", "input_audio": {"data": encoded(file)}} for file in files)
    assert input_tokens(server, webm) == input_tokens(server, wav)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("size", "options"),
    [
        ((16320, 12240), {"format": "JPEG"}),
        ((8064, 6048), {"format": "HEIF", "tile_size": 512, "enc_params": {"preset": "ultrafast"}}),
    ],
    ids=["200 megapixels", "48 megapixels"],
)
def test_a_phones_largest_photo_is_seen_under_the_default_limits(server, size, options):
    Image.new("RGB", size, "orange").save(file := io.BytesIO(), **options)
    reply = server.post(CHAT.path, messages=[user(shown(file.getvalue()))], max_tokens=1)
    # The projector scales any large picture to some 2,048 cells.
    assert reply["usage"]["prompt_tokens"] > 1900


BAD = {
    "damaged or cut short": shown(CAT[:60]),
    "--max-image-pixels": shown(b"GIF89a" + b"\xff" * 4 + picture("cat", format="GIF")[10:]),
    "--max-audio-seconds": {"type": "input_audio", "input_audio": {"data": encoded(clip("x" * 1200))}},
    "such as TIFF": shown(picture("cat", format="TIFF")),
    "valid base64": shown(url="cat.png"),
    "--media-path": shown(url="file://../cat.png"),
    "`file_id`": {"type": "input_image", "file_id": "file-1"},
    "`oversized_image`": shown() | {"transformations": {"oversized_image": "error"}},
}


@pytest.mark.parametrize("problem", BAD)
def test_a_bad_file_is_refused_by_its_part_until_the_conversation_moves_on(server, problem):
    asked = user(shown(), BAD[problem], text("What is this?"))
    message = refused(server, CHAT, HI, OK, asked)
    assert message.startswith("`messages[2].content[1]` ")
    assert problem in message
    assert refused(server, CHAT, HI, OK, asked, HI) == message
    assert say(server, CHAT, asked, OK, around(shown())) == "<cat>"
    assert problem in prompt(server, asked, OK, HI).partition(MARKER)[2]


def test_a_refusal_names_the_part_in_the_dialects_own_terms(server):
    result = {"type": "tool_result", "tool_use_id": "c", "content": [text("Here"), shown(CAT[:60])]}
    assert "`messages[1].content[0].content[1]`" in refused(server, MESSAGES, HI, user(result))
    output = {"type": "function_call_output", "call_id": "c", "output": [shown(CAT[:60])]}
    assert "`input[1].output[0]`" in refused(server, RESPONSES, HI, output)
    assert "`messages[0].content[4]` is file 5 of 6" in refused(server, CHAT, user(*[shown()] * 6))
    assert "video input" in refused(server, CHAT, user({"type": "video_url", "video_url": {"url": "AAAA"}}))


@pytest.fixture(scope="module")
def transcriptions(server):
    http = openai.DefaultHttpxClient(trust_env=False)
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0, http_client=http) as client:
        yield client.audio.transcriptions


# The clip is followed by its closing marker and the template's tail.
SPEECH = ("speech.wav", clip(cue("héllo", CHATML_TAIL + len(projector.FRAMES["audio"][1]))))


def test_audio_is_transcribed_whole_as_text_or_streamed(transcriptions):
    whole = transcriptions.create(model="m", file=SPEECH, language="fr", keywords=["héllo"], temperature=0.0)
    assert (whole.text, whole.usage.output_tokens) == ("héllo", 7)
    assert transcriptions.create(model="m", file=SPEECH, response_format="text") == "héllo"
    *deltas, done = transcriptions.create(model="m", file=SPEECH, stream=True)
    assert "".join(event.delta for event in deltas) == done.text == "héllo"


def test_a_prompt_does_not_take_away_the_instruction_to_transcribe():
    body = TranscriptionForm(file=b"", prompt="Malmö, Växjö", language="de")
    (asked,) = body.conversation(Convention()).messages
    assert asked.content == "Malmö, Växjö\n\nTranscribe audio to text (language: de)"


def test_a_verbose_transcription_has_the_duration(transcriptions):
    said = transcriptions.create(model="m", file=SPEECH, language="fr", response_format="verbose_json")
    with wave.open(io.BytesIO(SPEECH[1])) as sound:
        seconds = sound.getnframes() / sound.getframerate()
    assert (said.text, said.language, said.duration) == ("héllo", "fr", seconds)
    TranscriptionVerbose.model_validate(said.to_dict())


@pytest.mark.parametrize(("container", "codec"), [("ipod", "alac"), ("matroska", "pcm_s16le")])
def test_a_recording_in_another_container_is_transcribed(transcriptions, container, codec):
    """The projector reads single samples, so only a lossless codec keeps the words."""
    with wave.open(io.BytesIO(SPEECH[1])) as sound:
        samples = np.frombuffer(sound.readframes(sound.getnframes()), "<i2") / 32768
    file = recorded(samples, container, codec, projector.SAMPLE_RATE)
    assert transcriptions.create(model="m", file=("blob", file)).text == "héllo"


def test_a_form_takes_parameters_of_every_type(transcriptions):
    fields = {"cache_salt": "123", "stop": "5", "lora": '[{"id": 0, "scale": 0}]', "max_tokens": 3}
    assert transcriptions.create(model="m", file=SPEECH, extra_body=fields).text == "hé"
    assert transcriptions.create(model="m", file=SPEECH, extra_body={"stop": '["o"]'}).text == "héll"


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"response_format": "srt"}, "`response_format`"),
        ({"timestamp_granularities": ["word"]}, "`timestamp_granularities`"),
        ({"extra_body": {"lora": [{"id": 0, "scale": 1}]}}, "`lora` must be one field"),
        ({"file": ("a.wav", CAT)}, "a picture, not audio"),
        ({"file": ("a.webm", b"\x1aE\xdf\xa3")}, "`file` is damaged"),
        ({"file": ("a.wav", b"")}, "`file` is empty"),
    ],
)
def test_what_cannot_be_transcribed_is_named(transcriptions, fields, named):
    with pytest.raises(openai.BadRequestError, match=named):
        transcriptions.create(**{"model": "m", "file": SPEECH} | fields)


def test_a_transcription_needs_a_form_and_a_model_that_hears(server, echo_server):
    path = "/audio/transcriptions"
    assert "multipart" in refusal(server.http.post(path, json={}))
    assert "`file` is required" in refusal(server.http.post(path, files={"audio": SPEECH}))
    cut = {"content": b"--b\r\n", "headers": {"Content-Type": "multipart/form-data; boundary=b"}}
    assert "not a whole" in refusal(server.http.post(path, **cut))
    assert "encoding UTF-8" in refusal(server.http.post(path, files={"file": SPEECH}, data={"prompt": b"Malm\xf6"}))
    assert "does not hear" in refusal(echo_server.http.post(path, files={"file": SPEECH}), 501)
