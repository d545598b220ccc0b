import re
import shutil
import subprocess
from dataclasses import replace

import pytest
from pypdf import PdfReader

import charbench
from support import ROOT

REFERENCE = ROOT / "results" / "reference"
DOCUMENT = "\\documentclass{article}\\usepackage{booktabs}\\begin{document}\n%s\n\\end{document}"


def find_bold_cells(text):
    return re.findall(r"\\textbf\{(.*?)\}", text)


def test_the_best_loss_is_bold_and_the_caption_explains_the_markers():
    results = charbench.load_results(REFERENCE / "default.json", columns="params,val_loss")
    text, best = results.render("latex"), results.rows[0]
    assert find_bold_cells(text) == [f"{best.val_loss:.3f}"]
    assert rf"}}$\pm${best.spread['val_loss']:.3f} \\" in text
    caption = re.search(r"\\caption\{.*", text)[0]
    assert all(phrase in caption for phrase in (r"$\sim$ marks", "$*$ marks", r"$\pm$ is", "Bold is"))


def test_the_best_loss_of_each_size_is_bold():
    results = charbench.load_results(REFERENCE / "sizes.json", columns="val_loss")
    lowest = [min(row.val_loss for row in results.rows if row.size == size) for size in results.sizes]
    assert list(dict.fromkeys(find_bold_cells(results.render("latex")))) == [f"{loss:.3f}" for loss in lowest]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="TeX is not installed")
def test_tables_compile_and_fit_the_page(results, tmp_path):
    stored = [charbench.load_results(path) for path in sorted(REFERENCE.glob("*.json"))]
    special_label_table = charbench.load_results(results, label={"ngram": r"[Zoë] 5% & \input{x} #1 ~^"})
    overfitted_table = replace(results, rows=[replace(results.rows[0], overfitted=True)], comparisons=[])
    stored += [overfitted_table, charbench.load_results(results, baseline="bigram")]
    long_table = replace(results, rows=results.rows * 5, comparisons=[])
    body = "\n\\clearpage\n".join(
        table.render("latex") for table in [special_label_table, long_table, *stored]
    )
    (tmp_path / "paper.tex").write_text(DOCUMENT % body, encoding="utf-8")
    process = subprocess.run(
        ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper.tex"],
        cwd=tmp_path,
        capture_output=True,
        encoding="latin-1",
        check=False,
    )
    assert process.returncode == 0, process.stdout[-2000:]
    assert not re.findall(r"Overfull.*|Float too large.*", process.stdout)
    assert "5% &" in PdfReader(tmp_path / "paper.pdf").pages[0].extract_text()
