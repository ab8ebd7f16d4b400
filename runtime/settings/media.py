"""The settings of pictures, audio and documents."""

from typing import Annotated

from msgspec import Struct

from runtime.settings.flag import Flag
from runtime.settings.values import BYTES, MEBIBYTES, NAME, PATH, seconds, whole

_TOKENS = whole(1, 1 << 16).or_words({"-1": None, "0": None})


class MediaSettings(Struct, frozen=True, kw_only=True):
    mmproj: Annotated[
        str | None, Flag("The projector's GGUF, with which a model sees or hears.", PATH, names="-mm", env="MMPROJ")
    ] = None
    mmproj_url: Annotated[
        str | None, Flag("Where to download the projector.", NAME, names="-mmu", env="MMPROJ_URL", secret=True)
    ] = None
    mmproj_auto: Annotated[
        bool, Flag("Use the projector in the model's repository or folder.", off="--no-mmproj", env="MMPROJ_AUTO")
    ] = True
    mmproj_offload: Annotated[bool, Flag("Run the projector on a GPU, if there is one.", env="MMPROJ_OFFLOAD")] = True
    mmproj_device: Annotated[
        str | None,
        Flag("The projector's GPU, or none. Unset, it is the first of --device.", NAME, names="-mmdev"),
    ] = None
    mmproj_threads: Annotated[
        int | None, Flag("CPU threads for the projector. Unset, as many as for prompts.", whole(1, 512))
    ] = None
    mmproj_cache: Annotated[
        int,
        Flag("MiB of RAM for pictures and audio that have been encoded.", whole(0, units=MEBIBYTES, placeholder="MIB")),
    ] = 1024
    mmproj_timeout: Annotated[
        float, Flag("Time to encode one picture, tile or stretch of audio before the encoder is replaced.", seconds())
    ] = 600.0
    image_min_tokens: Annotated[
        int | None,
        Flag("Fewest tokens for a picture, where the projector takes any size.", _TOKENS, env="IMAGE_MIN_TOKENS"),
    ] = None
    image_max_tokens: Annotated[
        int | None,
        Flag("Most tokens for a picture, where the projector takes any size.", _TOKENS, env="IMAGE_MAX_TOKENS"),
    ] = None

    max_media: Annotated[int, Flag("Most pictures, audio files and documents in a request.", whole(1))] = 256
    max_image_pixels: Annotated[int, Flag("Most pixels in a picture, before it is scaled down.", whole(1))] = 256 << 20
    max_audio_seconds: Annotated[float, Flag("The longest audio file.", seconds())] = 1800.0
    max_pdf_pages: Annotated[int, Flag("Most pages in a PDF.", whole(1))] = 1000
    media_path: Annotated[str | None, Flag("A folder whose files clients may name with file:// URLs.", PATH)] = None
    media_urls: Annotated[
        bool, Flag("Fetch the pictures, audio and PDFs that clients name by public http(s) URLs.")
    ] = False
    media_allow_private_urls: Annotated[
        bool, Flag("Fetch them from private and local addresses too.", env="MEDIA_ALLOW_PRIVATE_URLS")
    ] = False
    max_fetched_size: Annotated[
        int, Flag("The most that a request's URLs may hold together.", whole(1, units=BYTES, placeholder="BYTES"))
    ] = 32 << 20
    fetch_timeout: Annotated[float, Flag("Time to fetch all of a request's URLs.", seconds())] = 10.0
    media_marker: Annotated[
        str, Flag("What stands for each file of `multimodal_data` in its prompt.", NAME, env="$LLAMA_MEDIA_MARKER")
    ] = "<__media__>"
