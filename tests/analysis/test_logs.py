"""Logs that a spreadsheet or an editor has saved again."""

import json
import math

import pandas as pd
import pytest

import ptq

CLEAN = """seed,step,env,return,length,Wood
0,1000,0,-0.5,10,1
1,1000,0,1.125,10,0
0,2000,0,1500.25,20,1
"""
ROWS = {
    "seed": [0, 1, 0],
    "step": [1000, 1000, 2000],
    "env": [0, 0, 0],
    "return": [-0.5, 1.125, 1500.25],
    "length": [10, 10, 20],
    "Wood": [1, 0, 1],
}
HEADER, *LINES = CLEAN.splitlines()
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


def write_run(folder, episodes, encoding="utf-8", label="a"):
    folder.mkdir(exist_ok=True)
    stored = {
        "format_version": 1,
        "config": {"seed": 0, "label": label},
        "task": {"achievements": ["Wood"]},
        "parts": {"agent": "A"},
    }
    (folder / "config.json").write_text(json.dumps(stored))
    (folder / "summary.json").write_text("{}")
    (folder / "metrics.csv").write_text("seed,step,reward\n0,2000,1\n0,500,3\n1,2000,1\n")
    (folder / "episodes.csv").write_bytes(episodes.encode(encoding))
    return folder


def load(folder, text, encoding="utf-8"):
    table = ptq.analysis.load_episodes(write_run(folder, text, encoding))
    return table.drop(columns=["label", "run"])


SAVED_AGAIN = {
    "decimal commas": EUROPEAN,
    "quoted decimal commas": '"' + EUROPEAN.replace(";", '","').replace("\n", '"\n"')[:-1],
    "thousands": EUROPEAN.replace("000;", ".000;").replace("1500", "1.500"),
    "quoted thousands": CLEAN.replace("1000", '"1,000"'),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", " , "),
    "capitals": CLEAN.upper(),
    "CR": CLEAN.replace("\n", "\r"),
    "BOM": "\ufeff" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\n,,,,,\n"),
    "title": 'Return by seed and step\n"Two\nlines"\nseed,0\n\n' + CLEAN,
    "no final newline": CLEAN.strip(),
    "sorted": "\n".join([HEADER, *reversed(LINES)]),
    "index": pd.DataFrame(ROWS).to_csv(),
    "columns moved": pd.DataFrame(ROWS).iloc[:, ::-1].to_csv(index=False),
    "empty columns": CLEAN.replace("\n", ",,\n"),
    "whole numbers as fractions": CLEAN.replace("000,", "000.0,"),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("change", SAVED_AGAIN)
def test_a_log_saved_again_reads_as_the_clean_one(change, tmp_path):
    table = load(tmp_path, SAVED_AGAIN[change])
    pd.testing.assert_frame_equal(table, pd.DataFrame(ROWS), check_like=True)


def test_a_spreadsheets_unicode_text(tmp_path):
    assert load(tmp_path, SAVED_AGAIN["tabs"], "utf-16").to_dict("list") == ROWS


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Title\n\n" + CLEAN.replace("1.125", ""), "line 5: return is blank"),
        (CLEAN.replace("1.125", "#N/A"), "line 3: .* '#N/A' is not a number"),
        (CLEAN.replace("-0.5", "-0,5"), "line 2 has a cell under no column's name"),
        (CLEAN + "0,3000,0,1,1,1,1,1\n", "line 5, saw 8"),
        (CLEAN + "Total,,,1,1,1\n", "line 5: .* 'Total' is not a number"),
        (CLEAN.replace("2000", "2000.5"), "line 4: step must be a whole number"),
        (EUROPEAN.replace("1500,25", "1500.25"), "line 4: .* another decimal mark"),
        ("seed;step;return\n0;10;1\n0;20;1.500\n", "line 3: .* a fraction or thousands"),
        (CLEAN.replace("length", "return"), "line 1 has 2 columns named return"),
        (CLEAN.replace("return", "score"), "line 1 has no column return"),
        (CLEAN + "\0\0\0", "line 5 holds a zero byte"),
        ("\n".join(LINES), "has no header"),
    ],
    ids=lambda text: repr(text[-20:]),
)
def test_a_log_that_is_ambiguous_or_damaged_is_refused_with_its_line(text, cause, tmp_path):
    with pytest.raises(ptq.ConfigError, match=f"episodes.csv.*{cause}"):
        load(tmp_path, text)


def test_a_column_of_notes_is_named(tmp_path):
    with pytest.warns(UserWarning, match="column notes holds no number"):
        assert load(tmp_path, CLEAN.replace("Wood", "Wood,notes").strip() + ",best").shape == (3, 6)


def test_a_repeated_row_counts_once_unless_it_disagrees(tmp_path):
    assert load(tmp_path, CLEAN + LINES[0]).equals(load(tmp_path, CLEAN))
    with pytest.raises(ptq.ConfigError, match="line 5 has the same step, seed, env as line 2"):
        load(tmp_path, CLEAN + LINES[0] + "7")


def test_rows_that_stray_quotes_join_are_named(tmp_path):
    with pytest.warns(UserWarning) as caught:
        load(tmp_path, f'{HEADER},notes\n{LINES[0]},"a\n{LINES[1]},b"\n')
    assert "line 2: a cell in quotes takes in the lines after it" in str(caught[0].message)


def test_unknown_cells_are_named_and_spoil_only_their_own_figures(tmp_path):
    write_run(tmp_path / "a", f"{HEADER}\n0,2000,0,4,10,1\n")
    write_run(tmp_path / "b", f"{HEADER}\n0,2000,0,nan,10,\n", label="b")
    with pytest.warns(UserWarning, match="episodes.csv, line 2: (return|Wood) is blank or not"):
        good, bad = ptq.analysis.load_results(tmp_path).to_dict("records")
    assert (good["target"], good["steps_to_target"]) == (4, 2000)
    assert math.isnan(bad["steps_to_target"]) and math.isnan(bad["crafter_score"])


def test_metrics_out_of_order_are_weighted_by_their_own_steps(tmp_path):
    run = write_run(tmp_path, f"{HEADER}\n0,2000,0,4,10,1\n")
    assert ptq.analysis.load_results(run).lifetime_reward[0] == (500 * 3 + 1500 * 1) / 2000
