"""Writes panel.csv, a simulated unbalanced panel, and wildboottest's values on it. Then run panel.R."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from wildboottest.wildboottest import wildboottest

rng, here = np.random.default_rng(3), Path(__file__).parent
data = pd.DataFrame({"firm": np.arange(360) // 8, "year": 2001 + np.arange(360) % 8})
data["state"], data["sector"] = rng.integers(11, size=45)[data.firm], data.firm % 3
data["site"], data["w"] = rng.integers(12, size=360), rng.lognormal(0, 0.7, 360)
data["treated"] = 1 * ((data.state < 3) & (data.year > 2004))
data["x"], data["z"] = rng.normal(size=360) + data.firm / 20, rng.uniform(0, 4, 360)
shocks = rng.normal(size=(11, 8))[data.state, data.year - 2001]
data["y"] = data.treated + 0.3 * data.x + np.sin(data.firm) + shocks + rng.lognormal(0, 1.3, 360)
data = data[rng.random(360) < 0.85].round(4)
data.to_csv(here / "panel.csv", index=False)

# With 11 clusters every pattern of signs is drawn once, so the p-values are not random.
model = smf.ols("y ~ treated + x + z + C(firm) + C(year)", data)
values = {
    name: float(wildboottest(model, 9999, data.state, name, show=False)["p-value"].iloc[0])
    for name in ("treated", "x", "z")
}
(here / "panel_wild.json").write_text(json.dumps(values))
