"""Build the folder of models that published.py times, with the first model of each section of each source.

The checkouts are those of GitHub's nimble-dev/nimble, johnmyleswhite/JAGSExamples,
skishimaru/BayesianPopulationAnalysis_Learning, and mikemeredith's AHM_code, AHMbook, IPM_code and IPMbook,
each under its repository's name. RSCRIPT names an Rscript that has R2WinBUGS, abind, fields, mvtnorm,
plotrix, raster, sp, spdep and unmarked. Models that the output folder already has are kept.
"""

import argparse
import json
import multiprocessing
import re
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pyjags

import jagsbridge as jb
from benchmarks.conformance import read_script
from benchmarks.speed_peers import RSCRIPT, _load_pyjags, _r_dump

SCRIPTS = {
    "vol1": "nimble/packages/nimble/inst/classic-bugs/vol1/*/test1.cmd",
    "white": "JAGSExamples/scripts/*/*.R",
    "bpa": "BayesianPopulationAnalysis_Learning/*.R",
    "ipm": "IPM_code/IPM_*/*.R",
    "ahm1": "AHM_code/AHM1_*/*.R",
    "ahm2": "AHM_code/AHM2_*/*.R",
}
IPM_CHAPTERS = ("04", "05", "06", "07", "08", "09", "10", "18")
MAX_CELLS = 30
CHECK_SECONDS = 20
COMPILE_SECONDS = 120


def scripts_of(checkouts, source):
    """The chapter of each script that fits a model, in the source's order."""
    found = {}
    for path in sorted(checkouts.glob(SCRIPTS[source])):
        chapter = path.parent.name
        if source not in ("vol1", "white"):
            number = re.search(r"_(?:ch)?(\d+)", path.stem if source == "bpa" else chapter)[1]
            chapter = f"a{number}" if path.stem.startswith("Appendix") else number.zfill(2)
        if chapter == "ideal_points" or (source == "ipm" and chapter not in IPM_CHAPTERS):
            continue
        if source == "vol1" or re.search(rb"(?m)^[^#\n]*(jags|bugs)(\.basic|\.model)?\(", path.read_bytes()):
            found[path] = chapter
    return found


def name_of(source, chapter, script, line=0):
    """The name of the section that a line of a script is in."""
    if source in ("vol1", "white"):
        return f"{source}_{chapter if source == 'vol1' else script.stem}"
    if source == "bpa":
        above = "\n".join(script.read_text(errors="replace").splitlines()[:line])
        section = re.findall(rf"(?m)^#+ *{int(chapter.lstrip('a'))}\.(\d+)", above)[-1]
    else:
        section = re.search(r"\.0*(\w+?)(?:[^a-z\d]|$)", script.stem)[1]
    return f"{source}_{chapter}_{section}"


def calls_of(checkouts, source, script):
    """The line, text, data, initial values, monitors and iterations of a script's fits, and R's errors."""

    def arrays(path):
        values = jb.read_data(path) if path and path.exists() else {}
        return {name: np.array(value, float, ndmin=1) for name, value in values.items() if name[0] != "."}

    if source == "vol1":
        run = read_script(script)
        fit = run.model.read_text(), arrays(run.data), [arrays(run.inits)], run.params
        return [(0, *fit, run.n_burnin + run.n_kept)], ""
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch, "work")
        shutil.copytree(script.parents[2] if source == "white" else script.parent, work)
        command = [RSCRIPT, Path(__file__).resolve().with_suffix(".R"), script, scratch]
        command += ["all"] if source == "bpa" else ["first"]
        command += [checkouts / f"{source[:3].upper()}book"] if source[:3] in ("ahm", "ipm") else []
        log = subprocess.run(command, cwd=work, input="", capture_output=True, text=True, errors="replace")
        calls = {"jags": [], "bugs": []}
        for path in sorted(Path(scratch).glob("*/call.txt")):
            tool, line, n_iter, *params = path.read_text().split()
            code = path.with_name("model.bug").read_text(errors="replace")
            data = arrays(path.with_name("data.R"))
            starts = map(arrays, sorted(path.parent.glob("inits*.R")))
            calls[tool].append((int(line), code, data, list(starts) or [{}], params, int(float(n_iter))))
    errors = [line for line in log.stderr.splitlines() if line.startswith(("skipped", "Error"))]
    return calls["jags"] + calls["bugs"], "\n".join(errors[:4])


def masked(values):
    return {name: np.ma.masked_invalid(value) for name, value in values.items()}


def compiled(code, data):
    """The data that the model uses, and the values that JAGS knows after compiling it."""
    console = pyjags.console.Console()
    try:
        with pyjags.model.model_path(code=code) as path:
            console.checkModel(path)
        data = {name: value for name, value in data.items() if name in console.variableNames()}
        console.compile(pyjags.model.dict_to_jags(masked(data)), 1, True)
    except pyjags.console.JagsError as error:  # It cannot be pickled.
        raise ValueError(str(error)) from None
    return data, console.dumpState(pyjags.console.DUMP_ALL, 1)


def trimmed(code, data, starts, params):
    """The data that the model uses, initial values of its unobserved nodes, and its small monitors."""
    code = re.sub(r"(?s)#[^\n]*|/\*.*?\*/", "", code)
    bare = code
    while "[" in bare and (shorter := re.sub(r"\[[^\[\]]*\]", "", bare)) != bare:
        bare = shorter
    drawn = set(re.findall(r"([\w.]+)\s*~", bare))
    defined = drawn | set(re.findall(r"([\w.]+)[\s)]*(?:<-|=(?!=))", bare))
    params = [name for name in dict.fromkeys(param.split("[")[0] for param in params) if name in defined]
    # JAGS knows these lengths once it has compiled, before the slower work of choosing samplers.
    sizes = "".join(f"\ncells.of.{name} <- length({name})" for name in params)
    try:
        data, known = compiled(code[: code.rfind("}")] + sizes + "\n}\n", data)
    except ValueError:
        compiled(code, data)  # Raises the error of the model as it was written, if it has one.
        raise
    small = [name for name in params if known[f"cells.of.{name}"].item() <= MAX_CELLS]

    def unobserved(inits):
        inits = {name: value for name, value in inits.items() if name in drawn}
        inits = {name: np.where(np.isnan(data.get(name, np.nan)), inits[name], np.nan) for name in inits}
        return {name: value for name, value in inits.items() if not np.isnan(value).all()}

    return data, [unobserved(inits) for inits in starts], small or params


def time_pyjags(code, data, inits, params, pipe):
    """Send the seconds that one chain takes to compile, then those of an iteration, or else an error."""
    try:
        start = masked(inits) | {".RNG.name": "base::Mersenne-Twister", ".RNG.seed": 1}
        began = time.perf_counter()
        model = pyjags.Model(code, data=masked(data), init=start, chains=1, adapt=0, progress_bar=False)
        pipe.send((ready := time.perf_counter()) - began)
        count = 0
        while count < 3 or time.perf_counter() < ready + 0.3:
            model.console.update(count + 1)
            count += count + 1
        seconds = (time.perf_counter() - ready) / count
        model.console.adaptOff()
        model.sample(1, vars=params)
        pipe.send(seconds)
    except (pyjags.console.JagsError, ValueError) as error:
        pipe.send(str(error))


def checked(code, data, starts, params):
    """The first initial values that plain pyjags accepts, and its seconds per iteration; or a ValueError."""
    for inits in starts:
        ours, theirs = multiprocessing.Pipe()
        fit = code, data, inits, params, theirs
        child = multiprocessing.get_context("fork").Process(target=time_pyjags, args=fit)
        child.start()
        child.join(CHECK_SECONDS)
        is_slow = child.is_alive()
        child.kill()
        child.join()
        sent = [ours.recv() if ours.poll() else None for _ in range(2)]
        errors = [message for message in sent if isinstance(message, str)]
        if not errors and (is_slow or None not in sent):
            return inits, sent[1] or CHECK_SECONDS
    raise ValueError(errors[0] if errors else "JAGS crashed")


def build(folder, labels, code, data, starts, params, n_iter):
    """Write a model's folder and return a line about it, unless it is a duplicate or JAGS refuses it."""

    def essence(text):
        return re.sub(r"#.*|\s", "", text)

    for other in folder.parent.glob("*/model.bug"):
        if essence(other.read_text()) == essence(code):
            return f"left out: the same text as {other.parent.name}"
    try:
        with multiprocessing.get_context("fork").Pool(1) as pool:
            job = pool.apply_async(trimmed, (code, data, starts, params))
            data, starts, params = job.get(COMPILE_SECONDS)
        inits, seconds = checked(code, data, starts, params)
    except multiprocessing.TimeoutError:
        return f"left out: JAGS did not compile it in {COMPILE_SECONDS} s"
    except ValueError as error:
        return f"left out: {' '.join(str(error).split())[:200]}"
    folder.mkdir(parents=True)
    (folder / "model.bug").write_text(code)
    for name, values in (("data.R", data), ("inits.R", inits)):
        if values:
            (folder / name).write_text(_r_dump(values).replace("dim = c", ".Dim = c"))
    run = {"params": params, "n_iter": n_iter, "seconds_per_iteration": seconds, **labels}
    (folder / "run.json").write_text(json.dumps(run) + "\n")
    return f"{seconds:.3g} s per iteration"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkouts", type=lambda path: Path(path).resolve())
    parser.add_argument("output", type=Path)
    parser.add_argument("--sources", nargs="+", choices=SCRIPTS, default=list(SCRIPTS))
    options = parser.parse_args()
    _load_pyjags(glm=False)
    for source in options.sources:
        scripts = scripts_of(options.checkouts, source)
        if not scripts:
            parser.error(f"{options.checkouts} has no {SCRIPTS[source]}")
        aside = sorted(set(scripts.values()))[1::3]
        for script, chapter in scripts.items():
            if source != "bpa" and (options.output / name_of(source, chapter, script)).exists():
                continue
            calls, errors = calls_of(options.checkouts, source, script)
            if not calls:
                print(f"{script.name}: left out, as it does not reach JAGS:\n{errors}", flush=True)
            labels = {"source": source, "chapter": chapter, "aside": chapter in aside}
            for line, *fit in calls:
                if not (folder := options.output / name_of(source, chapter, script, line)).exists():
                    print(f"{folder.name} ({script.name}): {build(folder, labels, *fit)}", flush=True)


if __name__ == "__main__":
    main()
