from markdown_it import MarkdownIt

from bagwise.reports.tables import latex, markdown


def test_markdown_shows_users_text_as_it_is():
    cells = ["a|b", "<b>x</b>", "*x* _y_ `z`", "[a](b) &amp; \\", "inducing_points=5"]
    tokens = MarkdownIt("commonmark").enable("table").parse(markdown(["h"] * 5, [cells]))
    inline = [token.children for token in tokens if token.type == "inline"][5:]
    assert [[(part.type, part.content) for part in cell] for cell in inline] == [
        [("text", cell)] for cell in cells
    ]


def test_latex_shows_users_text_as_it_is():
    lines = latex(["Model", "AUC"], [["[a]_b & 5%\n\\input{x}", "0.9 ± 0.1"]]).splitlines()
    assert lines[1] == r"\begin{tabular}{lr}"
    assert lines[5] == r"{[}a]\_b \& 5\% \textbackslash{}input\{x\} & 0.9 $\pm$ 0.1 \\"
