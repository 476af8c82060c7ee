import pandas as pd
import pytest
from frames import LIBRARIES

from torchml.linear_model import Ridge
from torchml.tree import DecisionTreeRegressor

WHOLE = [str(n) for n in range(10, 40)]


def fit(model, values, convert=lambda frame: frame, dtype=None):
    return model.fit(convert(pd.DataFrame({"cost": values}, dtype=dtype)), range(len(values)))


@pytest.mark.parametrize(
    "values",
    [
        ["1,5", "2", "NA"],
        ["1,234.50", "12.25"],
        ["1.234,50", "12,25"],
        ["1\u202f234", "999"],
        ["1'234", "999"],
        ["12,34,567", "12"],
        ["$5", "-$1,200.00"],
        ["5,50 €", "7 €"],
        ["12%", "7.5 %"],
        [f"{n} kg" for n in WHOLE],
        *(
            [form.format(int(n) * 1.37, n=n) for n in WHOLE]
            for form in (
                *("{:.2f} GB", "{:.1f} minutes", "${:.2f}M", "{:.1f}°C", "{n}kWh", "{n} m²"),
                *(
                    "{n} km/h",
                    "£{n}/hour",
                    "{n} sq ft",
                    "NOK {:.2f}",
                    "3h {n}m",
                    "-1 days +07:{n}:00",
                ),
                *("{n}:30:00 h", "{n}' 3\"", "{n} 円"),
                *("AUD {n}", "Rs {n}", "Rs.{n}", "<{:.2f}", ">= {n}", "≤{n}%", "<{n} mg"),
            )
        ),
        [f"{n} {unit}" for n in WHOLE[:10] for unit in ("KB", "MB", "GB")],
        ["1.234.567", "12.345.678"],
        ["10³", "2.5"],
        ["(12.50)", "3"],
        ["\u22124", "3"],
        ["31/01/2024", "01/02/2024"],
        ["1/31/24 5:30 PM", "2/1/24 9:00 AM"],
        ["31.01.2024", "01.02.2024"],
        ["2024/01/31 10:00 CST", "2024/02/01 11:00 CST"],
        ["31 Jan 2024 10:00 GMT+2", "1 Feb 2024 11:00 GMT+2"],
        ["31 Feb 2024", "1 Feb 2024"],
        ["31-Jan-24", "01-Feb-24"],
        ["Mon Sep 16 10:00:00 CST 2024", "Tue Sep 17 10:00:00 CST 2024"],
        ["[16/Sep/2024:10:00:00 +0000]", "[17/Sep/2024:10:00:00 +0000]"],
        ["Sep 16 10:00:00", "Sep 17 10:00:00"],
        [f"Sep {day} 2024 10:00:00 GMT+0200 (Central European Summer Time)" for day in (16, 17)],
        ["9:05", "10:30"],
        ["soon", "2024-01-31", "2024-02-01"],
        ["2024-02-30", "2024-01-31", "2024-02-01"],
        ["broken", "1.5", "2.5"],
        ["<0.1", "1.5", "2.5"],
        ["unknown", *WHOLE],
    ],
)
def test_text_that_means_numbers_or_dates_is_refused_unless_categorical(values):
    with pytest.raises(ValueError, match=r"column 'cost'.*categorical dtype") as error:
        fit(DecisionTreeRegressor(), values)
    assert repr(values[0]) in str(error.value)
    tree = fit(DecisionTreeRegressor(min_samples_leaf=1), values[:2] * 20, dtype="category")
    assert tree._require_fit().schema.features[0].kind == "category"


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("model", [Ridge, DecisionTreeRegressor])
def test_every_model_and_library_refuses(model, library):
    with pytest.raises(ValueError, match="'1,5'"):
        fit(model(), ["1,5", "2"], LIBRARIES[library])


def test_a_word_among_python_numbers_is_refused():
    with pytest.raises(ValueError, match="except for 'oops'"):
        fit(Ridge(), [1.5, 2.5, "oops", 4])


@pytest.mark.parametrize(
    "values",
    [
        WHOLE,
        ["02139", "10001", "unknown", *WHOLE],
        ["C536379", *WHOLE],
        ["X", "Y", "MT", *WHOLE],
        ["1", "2", "3", "more"],
        ["250.01", "401.9", "V45", "E849"],
        ["N14228", "N24211", "3E4"],
        ["123 456 789", "987 654 321"],
        ["555-0100", "555-0199"],
        ["1.2.3", "1.10.12", "2.0.1"],
        ["10.0.0.1", "192.168.100.200", "10.0.0.2"],
        ["40-47-84", "20-00-00"],
        ["0-9", "10-19", "20-29"],
        [n + wing for n in WHOLE for wing in "ab"],
        ["$", "$$", "$$$"],
        ["Jan", "Feb", "May"],
        ["36 months", "60 months"],
        ["1", "2", "3+"],
        ["<=50K", ">50K"],
        ["<18", ">65", "TOP 10"],
        *([f"{label}{int(n) ** 3}" for n in WHOLE] for label in ("store ", "SKU ", "C", "AUD 00")),
        *([form.format(n) for n in WHOLE] for form in ("shop {}", "E{}.9", "v1.{}", "#{}", "{}-A")),
        [f"10{n} {chr(55 + int(n))}B" for n in WHOLE[:26]],
        [f"Market 20{n}" for n in WHOLE[:1]] + ["Fair", "Stall"],
    ],
)
def test_codes_stay_categories(values):
    assert len(fit(Ridge(), values).coef_) == len(values)
