"""The `logitd` command: its names, output and exit codes."""

import json
import os
import pty
import subprocess
from contextlib import suppress

import polars as pl
import pytest
from typer.main import get_command

from logitd.cli import cli
from tests.server import LOGITD_EXECUTABLE, build_environment, find_free_port
from tests.tables import PENGUINS_PATH, STUDY_CSV

CLIENT_FLAGS = "--url --key"
READ_FLAGS = "--delimiter --decimal --day-first --header --skip-rows --encoding --sheet"
EXPECTED_PARAMETERS = {
    "serve": "--host --port --workers --root-path",
    "key": "",
    "train": f"""
        file --json {CLIENT_FLAGS} {READ_FLAGS} --target --missing-values --source --threshold --promote --name
        --positive --features --ignore --categorical --numeric --reference --missing --fill-value --l2 --l1
        --firth --no-firth --weight --offset --solver --standardize --no-standardize --fit-intercept --no-fit-intercept
        --learning-rate --max-iter --tolerance --init --shuffle --no-shuffle --schedule --seed --validation
        --group --weight-type --zero-indicator --no-zero-indicator
        --terms --splines --spline-df --interactions --monotone --trials --time --ordinal --covariance
        --pdo --base-score --base-odds
    """,
    "predict": f"""
        model file --output -o --json {CLIENT_FLAGS} {READ_FLAGS} --threshold --explain --no-explain --interval
        --top --reasons --keep
    """,
    "evaluate": f"model file --json {CLIENT_FLAGS} {READ_FLAGS} --source --threshold --by",
    "thresholds": f"model --json {CLIENT_FLAGS} --false-negative-cost --false-positive-cost",
    "update": f"model file --json {CLIENT_FLAGS} {READ_FLAGS} --source --promote --threshold",
    "models": f"--name --limit --json {CLIENT_FLAGS}",
    "show": f"model --json {CLIENT_FLAGS}",
    "promote": f"model --json {CLIENT_FLAGS}",
    "delete": f"model {CLIENT_FLAGS}",
    "export": f"model --format --dialect --output -o {CLIENT_FLAGS}",
    "plot": f"model plot --x --y --output -o {CLIENT_FLAGS}",
    "import": f"file --json {CLIENT_FLAGS} --promote --name",
}


@pytest.fixture
def run_command(tmp_path):
    """A function that runs `logitd` in `tmp_path`, asserts the exit code, and returns stdout, or stderr on failure."""

    def run_in_temp_directory(*arguments, stdin_text=None, expected_exit_code=0, **settings):
        result = subprocess.run(
            [LOGITD_EXECUTABLE, *map(str, arguments)],
            input=stdin_text,
            env=build_environment(tmp_path / "models", **settings),
            capture_output=True,
            text=True,
            cwd=tmp_path,
        )
        assert result.returncode == expected_exit_code, result.stderr
        assert "Traceback" not in result.stderr
        return result.stderr if expected_exit_code else result.stdout

    return run_in_temp_directory


def run_in_terminal(arguments, environment, stdin_bytes):
    """Run `logitd` with stdout and stderr on a pseudoterminal, and return what it displays."""
    reader_descriptor, terminal_descriptor = pty.openpty()
    process = subprocess.Popen(
        [LOGITD_EXECUTABLE, *arguments],
        env=environment,
        stdin=subprocess.PIPE,
        stdout=terminal_descriptor,
        stderr=terminal_descriptor,
    )
    os.close(terminal_descriptor)
    with process, open(reader_descriptor, "rb", buffering=0) as reader:
        process.stdin.write(stdin_bytes)
        process.stdin.close()
        output = b""
        with suppress(OSError):  # Linux raises EIO when the process has closed the terminal
            while chunk := reader.read(4096):
                output += chunk
    assert process.returncode == 0, output
    return output.decode()


def test_command_and_flag_names_are_stable():
    commands = get_command(cli).commands
    assert list(commands) == list(EXPECTED_PARAMETERS)
    for command_name, command in commands.items():
        names = [name for parameter in command.params for name in (*parameter.opts, *parameter.secondary_opts)]
        assert sorted(names) == sorted(EXPECTED_PARAMETERS[command_name].split()), command_name


def test_commands_use_local_models_directory_without_url(run_command, tmp_path):
    output = run_command("train", "-", "--target", "passed", "--name", "study", stdin_text=STUDY_CSV)
    assert "study@1 (live)" in output
    output = run_command("predict", "study", "-", stdin_text="hours\n1\n")
    assert output.startswith("hours,label,probability_0,probability_1")
    assert len(list((tmp_path / "models").glob("*.json"))) == 1


def test_workers_ignore_modules_in_the_working_directory(run_command, tmp_path):
    # The forkserver imports multiprocessing before it receives the parent's sys.path, and logitd afterwards.
    for file_name in ("logitd.py", "multiprocessing.py"):
        (tmp_path / file_name).write_text("open('imported', 'w').close()\nraise SystemExit")
    assert "12 rows" in run_command("train", "-", "--target", "passed", stdin_text=STUDY_CSV)
    assert not (tmp_path / "imported").exists()


def test_client_commands_manage_a_model_on_a_server(run_command, server, tmp_path):
    def run_remote_command(*arguments):
        return run_command(*arguments, url=server.url)

    train_flags = ["--target", "species", "--name", "cli", "--ignore", "year,sex", "--json"]
    model = json.loads(run_remote_command("train", PENGUINS_PATH, *train_flags))
    assert len(model["features"]) == 5

    run_remote_command("predict", "cli", PENGUINS_PATH, "-o", "scored.parquet", "--explain")
    assert pl.read_parquet(tmp_path / "scored.parquet")["contribution_island"].len() == 344
    assert "344 rows" in run_remote_command("evaluate", "cli", PENGUINS_PATH)
    assert "cli@2 (live)" in run_remote_command("update", "cli", PENGUINS_PATH)

    run_remote_command("export", "cli@1", "-o", "saved.json")
    for file_name, prefix in {"table.CSV": "term,class,", "table.md": "| term | class |"}.items():
        run_remote_command("export", "cli@1", "-o", file_name)
        assert (tmp_path / file_name).read_text().startswith(prefix)
    assert "row_count" in run_command("import", "saved.json", url=server.url, expected_exit_code=6)
    assert "cli@1 is live" in run_remote_command("promote", "cli@1")

    run_remote_command("delete", "cli@2")
    table_rows = run_remote_command("models", "--name", "cli").splitlines()[2:]
    assert [row.split()[1] for row in table_rows] == ["cli@3", "cli@1"]
    assert "island=Dream" in run_remote_command("show", "cli")


def test_predict_prints_progress_and_a_preview_in_a_terminal(server, tmp_path):
    model = server.train(STUDY_CSV, target="passed")
    environment = build_environment(tmp_path, url=server.url, TERM="xterm", COLUMNS=120)
    table = "hours\n" + "".join(f"{hours}\n" for hours in range(1000, 1060))
    output = run_in_terminal(["predict", model["id"], "-"], environment, table.encode())
    assert "Uploading" in output
    assert "probability_1" in output
    assert "1049" in output
    assert "1050" not in output
    assert "At most 50 rows" in output


def test_output_escapes_control_characters_and_ignores_markup(run_command, server):
    table = "g,y\n" + "[bold]x[/bold],0\n\x1b[31mred,1\n" * 3
    output = run_command("train", "-", "--target", "y", stdin_text=table, url=server.url)
    assert "[bold]x[/bold]" in output
    assert "\\x1b[31mred" in output
    assert "\x1b" not in output


def test_invalid_input_exits_with_code_1(run_command, server):
    error = run_command("train", PENGUINS_PATH, "--target", "specie", expected_exit_code=1, url=server.url)
    assert "Did you mean 'species'?" in error


def test_usage_error_exits_with_code_2(run_command):
    assert "does not exist" in run_command("train", "absent.csv", expected_exit_code=2)
    assert "LOGITD_MAX_QUEUE" in run_command("serve", expected_exit_code=2, max_queue="many")


def test_unknown_model_exits_with_code_3_and_preserves_the_output_file(run_command, server, tmp_path):
    output_path = tmp_path / "scored.csv"
    output_path.write_text("original content")
    error = run_command("predict", "absent", PENGUINS_PATH, "-o", output_path, expected_exit_code=3, url=server.url)
    assert "'absent'" in error
    assert output_path.read_text() == "original content"


def test_unreachable_server_exits_with_code_5(run_command):
    error = run_command("models", expected_exit_code=5, url=f"http://127.0.0.1:{find_free_port()}")
    assert "cannot be reached" in error
