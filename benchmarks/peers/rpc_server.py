"""Runs in a peer's environment, and calls the functions of the module named in argv[1].

Each line of standard input is a JSON `[function_name, arguments]`, and each line of standard output is a JSON result.
"""

import importlib
import json
import sys
import warnings

import scipy.optimize


def patch_scipy_lbfgs() -> None:
    """Ignore the logging option `iprint`, which glum 3.4 and dask-glm 0.4 pass and SciPy 1.18 does not accept."""
    original_function = scipy.optimize.fmin_l_bfgs_b

    def minimize_without_iprint(*args, iprint: int = -1, **kwargs):
        return original_function(*args, **kwargs)

    scipy.optimize.fmin_l_bfgs_b = minimize_without_iprint


def serve_calls(module_name: str) -> None:
    warnings.simplefilter("ignore")
    result_stream = sys.stdout
    sys.stdout = sys.stderr  # so that a library's own output cannot corrupt the results
    patch_scipy_lbfgs()
    module = importlib.import_module(module_name)
    for line in sys.stdin:
        function_name, arguments = json.loads(line)
        result = getattr(module, function_name)(*arguments)
        print(json.dumps(result), file=result_stream, flush=True)


if __name__ == "__main__":
    serve_calls(sys.argv[1])
