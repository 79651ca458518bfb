import io

import pandas as pd
import pytest

from jagsbridge.report.sensitivity import sensitivity_report


def summary_of(**nodes):
    rows = {node: [mean, sd, mean - 2 * sd, mean + 2 * sd] for node, (mean, sd) in nodes.items()}
    return pd.DataFrame.from_dict(rows, "index", columns=["mean", "sd", "2.5%", "97.5%"])


@pytest.fixture
def report():
    return sensitivity_report(
        {
            "original": summary_of(mu=(430, 10), k=(3, 0)),
            "_<b>$^$": summary_of(k=(3, 0), mu=(415, 5), new=(1, 1)),
        }
    )


def test_shift_is_the_move_of_the_mean_in_original_sds(report):
    assert report.table.index.names == ["prior", "node"]
    assert report.table.loc["original", "shift"].tolist() == [0, 0]
    assert report.table.loc["_<b>$^$", "shift"].tolist() == pytest.approx(
        [0, -1.5, float("nan")], nan_ok=True
    )
    assert "mu moves most: by 1.50 sd" in repr(report)


def test_the_names_of_priors_stay_text(report):
    figure = report.plot()
    figure.savefig(io.BytesIO(), dpi=30)
    assert [text.get_text() for text in figure.legends[0].get_texts()] == ["original", "_<b>$^$"]
    assert "<b>" not in report._repr_html_()
