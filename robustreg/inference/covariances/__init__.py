"""One class for each covariance. Every module here is imported, so a new one needs only its file."""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
