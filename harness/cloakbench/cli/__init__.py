"""The `cloakbench` command. Each subcommand imports what it needs, so that `--help` is quick."""

import argparse
import sys
from pathlib import Path

from cloakbench.config.options import (
    EXPERIMENT_OPTIONS,
    OPTIONS,
    REPORT_OPTIONS,
    SETTINGS_OPTIONS,
    Options,
    argument,
)
from cloakbench.errors import BrokenRun, InputError

ONE_CELL = "Give one method and one budget."
PROMPTS = "--dataset only chooses the prompts: paintings for artwork."
TO_PYTEST = "Other options go to pytest: -k mist selects cells, -n 4 uses four workers."


def main(argv: list[str] | None = None) -> int:
    parser = make_parser()
    args, others = parser.parse_known_args(argv)
    if others and args.command not in ("run", "submit"):
        parser.error(f"unrecognized arguments: {' '.join(others)}")
    try:
        return _dispatch(args, Options(args), others)
    except (InputError, BrokenRun) as error:
        print(f"cloakbench: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        return 130


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("cloakbench", description="Benchmark protections against diffusion fine-tuning.")
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, text: str, flags: list[str], epilog: str | None = None) -> argparse.ArgumentParser:
        subparser = commands.add_parser(name, help=text, description=text, epilog=epilog, allow_abbrev=False)
        for flag in flags:
            subparser.add_argument(flag, **argument(flag))
        return subparser

    command("run", "run the benchmark and write a leaderboard", [*OPTIONS], TO_PYTEST)

    protect = command("protect", "protect every image in a folder", [*SETTINGS_OPTIONS], f"{ONE_CELL} {PROMPTS}")
    protect.add_argument("folder", type=_path, metavar="DIR")
    protect.add_argument("--out", type=_path, required=True, help="receives clean/ and protected/")
    protect.add_argument("--support", type=_path, metavar="DIR", help="other images of the subject, for the surrogate")

    report = command("report", "write a leaderboard from one store or several", [*EXPERIMENT_OPTIONS, *REPORT_OPTIONS])
    report.add_argument("stores", type=_path, nargs="*", metavar="STORE", help="the same as --store")
    report.add_argument("--setup", metavar="ID", help="which shared settings, if the stores hold several")
    report.add_argument("--against", metavar="METHOD", help="give every paired difference from this method")
    report.add_argument("--study-csv", type=_path, metavar="FILE", help="report the study's own runs instead")

    export = command(
        "export",
        "write a recorded cell's images as files",
        ["--store", "--method", "--dataset", "--budget", "--split"],
        ONE_CELL,
    )
    export.add_argument("--out", type=_path, required=True, help="receives clean/ and protected/")
    export.add_argument("--setup", metavar="ID", help="which shared settings, if the store holds several")

    command("fetch", "download the model and the metrics' weights", [*EXPERIMENT_OPTIONS])

    submit = command("submit", "run in shards on the local GPUs or on Slurm, then report", [*OPTIONS], TO_PYTEST)
    submit.add_argument("--shards", type=int, metavar="N", help="default: one per local GPU, or on Slurm per subject")
    submit.add_argument("--slurm", action="store_true", help="submit a job array that is requeued when pre-empted")
    submit.add_argument("--sbatch", action="append", default=[], metavar="KEY=VALUE", help="such as partition=gpu")
    submit.add_argument("--no-wait", action="store_true", help="return once the jobs are submitted")

    store = command("store", "show a store's sizes, and prune its cache", ["--store"])
    store.add_argument("--prune", action="store_true", help="delete what this version cannot reuse and no record shows")
    store.add_argument("--prune-all", action="store_true", help="delete the whole cache; records are kept")
    return parser


def _path(text: str) -> Path:
    return Path(text).expanduser()


def _dispatch(args: argparse.Namespace, options: Options, pytest_arguments: list[str]) -> int:
    match args.command:
        case "run":
            from cloakbench.cli.run import run_benchmark

            run_benchmark(options, pytest_arguments)
        case "protect":
            from cloakbench.cli.protect import protect_folder

            protect_folder(args.folder, args.out, args.support, options)
            return 0
        case "report":
            from cloakbench.cli.report import report_stores, report_study

            if args.study_csv and (args.stores or args.setup):
                raise InputError("--study-csv reads that file alone. Leave out the stores.")
            if args.study_csv:
                return report_study(options, args.study_csv, args.against)
            stores = [*args.stores, *map(_path, options.all("store"))]
            return report_stores(options, stores or [options.store], args.setup, args.against)
        case "export":
            from cloakbench.cli.export import export_cell

            return export_cell(options, args.out, args.setup)
        case "fetch":
            from cloakbench.cli.fetch import fetch_all

            return fetch_all(options)
        case "submit":
            from cloakbench.cli.submit import Placement, submit

            return submit(options, pytest_arguments, Placement(args.shards, args.slurm, args.sbatch, not args.no_wait))
        case _:
            from cloakbench.cli.store import show_store

            return show_store(options.store, prune_stale=args.prune, prune_all=args.prune_all)
