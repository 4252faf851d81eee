"""The `cloakbench` command."""

import argparse
import sys
from pathlib import Path

from cloakbench.config.options import OPTIONS, SETTINGS_OPTIONS, Options, argument
from cloakbench.errors import BrokenRun, InputError


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="cloakbench", description="Benchmark protections against diffusion fine-tuning."
    )
    commands = parser.add_subparsers(dest="command", required=True)
    run = commands.add_parser(
        "run",
        help="run the benchmark and write a leaderboard",
        epilog="Other options go to pytest: -k mist selects cells, -n 4 uses four workers.",
        allow_abbrev=False,
    )
    protect = commands.add_parser("protect", help="protect every image in a folder", allow_abbrev=False)
    protect.add_argument("folder", type=Path, metavar="DIR")
    protect.add_argument("--out", type=Path, required=True, help="receives clean/ and protected/")
    protect.add_argument(
        "--support", type=Path, metavar="DIR", help="other images of the subject, for fsgm, aspl and simac"
    )
    fetch = commands.add_parser("fetch", help="download the model and the metrics' weights", allow_abbrev=False)
    for command, flags in ((run, OPTIONS), (protect, SETTINGS_OPTIONS), (fetch, OPTIONS)):
        for flag in flags:
            command.add_argument(flag, **argument(flag))

    args, others = parser.parse_known_args(argv)
    try:
        if args.command == "run":
            from cloakbench.cli.run import run_benchmark

            return run_benchmark(Options(args), others)
        if others:
            commands.choices[args.command].error(f"unrecognized arguments: {' '.join(others)}")
        if args.command == "fetch":
            from cloakbench.cli.fetch import fetch_all

            return fetch_all(Options(args))
        from cloakbench.cli.protect import protect_folder

        protect_folder(
            args.folder.expanduser(), args.out.expanduser(), args.support and args.support.expanduser(), Options(args)
        )
    except (InputError, BrokenRun) as error:
        print(f"cloakbench: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        return 130
    return 0
