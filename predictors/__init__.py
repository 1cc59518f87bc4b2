"""The built-in predictors and forecasters. They import only the plug-in API and `common`."""

# Imported under a second name, the modules would write Numba cache entries that
# `edgesim.predictors` cannot load.
if __name__ != "edgesim.predictors":
    raise ImportError("Import this package as edgesim.predictors.")
