import re

from api.cli import main
from runtime.models.offers import offered_models
from tests.settings.flags_page import PAGE, current_page
from tests.settings.support import loaded
from tests.support.server import ROOT


def test_the_flag_reference_matches_the_table():
    assert PAGE.read_text(encoding="utf-8") == current_page(), "run python -m tests.settings.flags_page"


def example(page):
    """The only config file that the page shows."""
    (text,) = re.findall(r"```toml\n(.*?)```", (ROOT / "docs" / page).read_text(encoding="utf-8"), re.DOTALL)
    return text


def test_the_config_files_in_the_manual_load(write):
    pages = ("deployment.md", "router.md", "getting-started.md")
    one, several, team = (loaded(f"--config {write(example(page))}") for page in pages)
    assert one.settings.model.engine.ctx_size == 32768
    assert list(offered_models(several.settings)) == ["qwen3-1.7b", "fast", "embed"]
    assert one.warnings == several.warnings == team.warnings == []


def test_the_commands_of_getting_started_add_the_keys(write):
    path = write(example("getting-started.md"))
    page = (ROOT / "docs/getting-started.md").read_text(encoding="utf-8")
    for command in re.findall(r"^slotwise (keys add .*) config.toml$", page, re.MULTILINE):
        assert main([*command.split(), str(path)]) == 0
    assert {key.name: key.admin for key in loaded(f"--config {path}").settings.keys} == {"ops": True, "ann": False}


def test_the_compose_file_sets_only_variables_that_exist():
    compose = (ROOT / "configs/docker/compose.yaml").read_text(encoding="utf-8")
    variables = dict(re.findall(r"^ +(LLAMA_\w+): (.+)$", compose, re.MULTILINE))
    result = loaded(**variables)
    assert result.settings.model.source.hf_repo == variables["LLAMA_ARG_HF_REPO"]
    assert result.warnings == []


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.+)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_in_the_manual_leads_somewhere():
    pages = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
    links = [(page, link) for page in pages for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page))]
    broken = []
    for page, link in links:
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{page.name}: {link}")
    assert links
    assert broken == []
