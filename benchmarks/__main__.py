"""Run named cases in fresh processes, against scikit-learn and, if it is installed, tapkee."""

import argparse
import fnmatch
import importlib.util
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from scipy.linalg import subspace_angles
from sklearn.manifold import trustworthiness

from benchmarks.cases import CASES
from benchmarks.data import compute_affine_r2
from benchmarks.measure import TAPKEE_METHODS

N_QUALITY_SAMPLES = 2000


def run_worker(library, case_name, timeout):
    """Measure one case in a new process. Return the measurements, or a message to print."""
    with tempfile.TemporaryDirectory() as directory:
        output_path = Path(directory) / "result"
        command = [sys.executable, "-m", "benchmarks.measure", library, case_name, str(output_path)]
        try:
            process = subprocess.run(command, capture_output=True, text=True, timeout=timeout)
        except subprocess.TimeoutExpired:
            return f"timed out after {timeout:g} s"
        if process.returncode:
            return f"failed: {(process.stderr.strip().splitlines() or ['killed'])[-1][:100]}"
        return pickle.loads(output_path.read_bytes())


def format_quality(embedding, X, ground_truth):
    if ground_truth is not None:
        scores = compute_affine_r2(embedding, ground_truth)
        return "R² " + " ".join(f"{score:.3f}" for score in scores)
    score = trustworthiness(X[:N_QUALITY_SAMPLES], embedding[:N_QUALITY_SAMPLES], n_neighbors=10)
    return f"trustworthiness {score:.3f}"


def report_case(case_name, peers, timeout):
    case = CASES[case_name]
    if case.n_queries or case.parameters["method"] not in TAPKEE_METHODS:
        peers = [peer for peer in peers if peer != "tapkee"]
    results = {
        library: run_worker(library, case_name, timeout)
        for library in ["numballe", *peers * case.compare_libraries]
    }
    if case.compare_nndescent:
        results["nndescent"] = run_worker("nndescent", case_name, timeout)
    X, ground_truth = case.load_data()
    numballe_result = results["numballe"]
    print(case_name)
    for library, result in results.items():
        if isinstance(result, str):
            print(f"  {library:10}{result}")
            continue
        line = f"  {library:10}{result['seconds']:10.5f} s {result['peak'] / 1e9:5.2f} GB  "
        line += format_quality(result["embedding"], X, ground_truth)
        if result is not numballe_result and not isinstance(numballe_result, str):
            angles = subspace_angles(numballe_result["embedding"], result["embedding"])
            cosine = np.cos(angles.max())
            ratio = result["seconds"] / numballe_result["seconds"]
            line += f"  cosine {cosine:.6f}  ratio {ratio:.1f}×"
        print(line)
        if result["stages"]:
            stage_labels = (
                stage if seconds is None else f"{stage} {seconds:.3f}"
                for stage, seconds in result["stages"].items()
            )
            print(f"  {'':10}({'; '.join(stage_labels)})")
    sys.stdout.flush()


def main():
    installed_peers = ["sklearn", *["tapkee"] * bool(importlib.util.find_spec("tapkee"))]
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"cases: {' '.join(CASES)}")
    parser.add_argument(
        "patterns", nargs="*", default=["roll-20k-*"], help="case names; * matches anything"
    )
    parser.add_argument(
        "--peers", nargs="*", default=installed_peers, choices=["sklearn", "tapkee"]
    )
    parser.add_argument("--timeout", type=float, default=300, help="limit in seconds per process")
    arguments = parser.parse_args()
    for pattern in arguments.patterns:
        case_names = fnmatch.filter(CASES, pattern)
        if not case_names:
            parser.error(f"no case matches {pattern!r}")
        for case_name in case_names:
            report_case(case_name, arguments.peers, arguments.timeout)


if __name__ == "__main__":
    main()
