"""The docs list every setting, route, command, metric, option and code, and their examples print the output shown."""

import ast
import re
import subprocess
from pathlib import Path

import pytest
from typer.main import get_command

from logitd import options
from logitd.cli import cli
from logitd.codes import ErrorCode, WarningCode
from logitd.settings import Settings
from tests.server import LOGITD_EXECUTABLE, Server, build_environment
from tests.tables import REPOSITORY_ROOT, STUDY_CSV

TEXT_BY_PATH = {
    path: path.read_text() for path in [REPOSITORY_ROOT / "README.md", *(REPOSITORY_ROOT / "docs").glob("*.md")]
}
ALL_DOCS_TEXT = "".join(TEXT_BY_PATH.values())


def find_code_blocks(page_path, language):
    return re.findall(rf"```{language}\n(.*?)```", TEXT_BY_PATH[REPOSITORY_ROOT / page_path], re.DOTALL)


def run_documented_commands(commands, working_directory):
    """Run the shell `commands` against a new server, and return their standard output."""
    (working_directory / "examples").symlink_to(REPOSITORY_ROOT / "examples")
    environment = build_environment(working_directory / "unused")
    environment["PATH"] = f"{Path(LOGITD_EXECUTABLE).parent}:{environment['PATH']}"
    with Server(working_directory) as server:
        script = "".join(commands).replace("localhost:8000", server.url)
        return subprocess.check_output(["bash", "-ec", script], cwd=working_directory, env=environment, text=True)


def list_documented_codes(heading):
    """Return the code of each table row under the second-level `heading` of docs/errors.md."""
    page_text = TEXT_BY_PATH[REPOSITORY_ROOT / "docs/errors.md"]
    section = page_text.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return re.findall(r"^\| `(\w+)` \|", section, re.MULTILINE)


def find_referenced_members(code_enum):
    """Return the members of `code_enum` that the package's source references as `Enum.MEMBER`."""
    members = set()
    for source_path in (REPOSITORY_ROOT / "app" / "logitd").rglob("*.py"):
        for node in ast.walk(ast.parse(source_path.read_text())):
            match node:
                case ast.Attribute(value=ast.Name(id=code_enum.__name__), attr=member_name):
                    members.add(code_enum[member_name])
    return members


def list_anchors(page_text):
    """Return the URL fragment that GitHub generates for each heading in `page_text`."""
    headings = re.findall(r"^#+ (.*)", page_text, re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_readme_example_predicts_documented_label(tmp_path):
    curl_blocks = [block for block in find_code_blocks("README.md", "sh") if block.startswith("curl")]
    expected_label = re.search(r'`("label".*?)`', TEXT_BY_PATH[REPOSITORY_ROOT / "README.md"])[1]
    assert expected_label in run_documented_commands(curl_blocks, tmp_path)


@pytest.mark.parametrize("page_path", ["docs/tutorial.md", "docs/inference.md", "docs/decisions.md"])
def test_example_prints_documented_output(tmp_path, page_path):
    output = run_documented_commands(find_code_blocks(page_path, "sh"), tmp_path)
    position = 0
    for expected_line in "".join(find_code_blocks(page_path, "text")).splitlines():
        pattern = ".*?".join(map(re.escape, expected_line.split("…")))
        line_match = re.compile(pattern).search(output, position)
        assert line_match, expected_line
        position = line_match.end()


def test_documented_settings_match_settings_class():
    expected = {f"LOGITD_{name.upper()}" for name in Settings.model_fields}
    assert set(re.findall(r"^\| `(LOGITD_\w+)`", ALL_DOCS_TEXT, re.MULTILINE)) == expected
    assert set(re.findall(r"LOGITD_\w+", ALL_DOCS_TEXT)) == expected | {"LOGITD_URL"}


def test_documented_routes_match_openapi_schema(server):
    paths = server.http.get("/openapi.json").json()["paths"]
    expected = {f"{method.upper()} {path}" for path in paths for method in paths[path] if "/versions/" not in path}
    assert set(re.findall(r"`((?:GET|POST|DELETE) /[^`?]*)", ALL_DOCS_TEXT)) == expected


def test_documented_commands_match_cli():
    assert set(re.findall(r"^\| `logitd (\w+)", ALL_DOCS_TEXT, re.MULTILINE)) == set(get_command(cli).commands)


def test_documented_metrics_match_metrics_route(server):
    model = server.train(STUDY_CSV, target="passed")
    server.predict(model, [[1]])
    expected = re.findall(r"^# TYPE (\w+)", server.http.get("/metrics").text, re.MULTILINE)
    assert set(re.findall(r"`(logitd_\w+)`", ALL_DOCS_TEXT)) == set(expected)


@pytest.mark.parametrize(
    "options_class", [options.TrainOptions, options.PredictOptions, options.PlotOptions, options.ListOptions]
)
def test_every_option_is_documented(options_class):
    assert [name for name in options_class.model_fields if f"`{name}`" not in ALL_DOCS_TEXT] == []


@pytest.mark.parametrize(("heading", "code_enum"), [("Errors", ErrorCode), ("Warnings", WarningCode)])
def test_errors_page_lists_each_code_once(heading, code_enum):
    assert sorted(list_documented_codes(heading)) == sorted(code.value for code in code_enum)


def test_every_error_code_is_used(server):
    # The router's own errors take their code from the HTTP status, so the source need not reference that member.
    router_code = ErrorCode(server.http.put("/train").json()["code"])
    assert find_referenced_members(ErrorCode) | {router_code} == set(ErrorCode)


def test_every_warning_code_is_used():
    assert find_referenced_members(WarningCode) == set(WarningCode)


def test_relative_links_resolve():
    for page_path, page_text in TEXT_BY_PATH.items():
        for relative_path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page_text):
            target_path = (page_path.parent / relative_path).resolve() if relative_path else page_path
            assert target_path.exists(), (page_path.name, relative_path)
            if anchor:
                assert anchor in list_anchors(TEXT_BY_PATH[target_path]), (page_path.name, relative_path, anchor)
