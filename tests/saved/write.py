"""Save every public model in the current format: `PYTHONPATH=tests python tests/saved/write.py`.

Run it when the format version rises. The folders of released versions must never change.
"""

import json
from pathlib import Path

from public_models import MODELS, predictions, table_for

from torchml._saving import FORMAT_VERSION

if __name__ == "__main__":
    folder = Path(__file__).parent / f"version_{FORMAT_VERSION}"
    folder.mkdir(exist_ok=True)
    for name, make in MODELS.items():
        X, y = table_for(name)
        model = make()
        if "n_estimators" in model.get_params():
            model.set_params(n_estimators=2)
        model.fit(X, y).save(folder / f"{name}.pt")
        expected = {key: values.tolist() for key, values in predictions(model, X[:8]).items()}
        (folder / f"{name}.json").write_text(json.dumps(expected) + "\n")
