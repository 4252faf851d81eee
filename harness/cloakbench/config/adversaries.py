"""The `adversary` table: each entry completed from its purifier's and its trainer's settings."""

from cloakbench.catalog import PLAIN, PURIFIERS, TRAINERS
from cloakbench.config.names import check_name
from cloakbench.config.schema import Adversary, ModelSettings, TrainSettings, Tuning
from cloakbench.config.tables import Table, check_keys, require_table
from cloakbench.errors import InputError, unknown


def own_adversaries() -> Table:
    """The settings of the user's purifiers, and an adversary named after each."""
    own = {name: entry.own.defaults for name, entry in PURIFIERS.items() if entry.own}
    return {"purifier": own, "adversary": {name: {"purifier": name} for name in own}}


def resolve_adversaries(table: Table, known: Table) -> Table:
    """Takes the purifiers' and trainers' tables out of `table`. `known` is the preset's."""
    purifiers, trainers, groups = table.pop("purifier"), table.pop("trainer"), table["adversary_groups"]
    for kind, given, common in (("purifier", purifiers, ()), ("trainer", trainers, TrainSettings.model_fields)):
        check_keys(f"{kind}.", given, known[kind])
        for name, entry in given.items():
            check_keys(f"{kind}.{name}.", entry, [*known[kind][name], *common])
    if table["adversary"][PLAIN] or trainers[PLAIN]:
        raise InputError(f"{PLAIN} is the study's adversary. Change `train`, or define one under another name.")
    for name in groups.keys() & table["adversary"].keys():
        raise InputError(f"{name} names both an adversary and a group of them. Rename one.")

    def complete(name: str, entry: Table) -> Table:
        check_name("adversary", name)
        check_keys(f"adversary.{name}.", entry, Adversary.model_fields.keys() - {"victim"})
        check_keys(f"adversary.{name}.model.", entry.get("model", {}), ModelSettings.model_fields)
        purifier, trainer = str(entry.get("purifier", "")).lower(), str(entry.get("trainer", PLAIN)).lower()
        if purifier and purifier not in PURIFIERS:
            raise unknown("purifier", purifier, PURIFIERS)
        if trainer not in TRAINERS:
            raise unknown("trainer", trainer, TRAINERS)
        usual = {"purify": purifiers.get(purifier, {}), "train": table["train"] | trainers[trainer]}
        for key in usual:
            require_table(entry.get(key, {}), f"adversary.{name}.{key}")
            if entry.get(key) and not usual[key]:
                raise InputError(f"adversary.{name}.{key} has settings, but no purifier that takes any. Name one.")
            check_keys(
                f"adversary.{name}.{key}.", entry.get(key, {}), Tuning.model_fields if key == "train" else usual[key]
            )
        names = {"purifier": purifier or None, "trainer": trainer}
        return entry | names | {key: settings | entry.get(key, {}) for key, settings in usual.items()}

    selected = [member for name in table["adversaries"] for member in groups.get(name, [name])]
    for name in set(selected) - table["adversary"].keys():
        raise unknown("adversary", name, [*table["adversary"], *groups])
    adversaries = {name: complete(name, entry) for name, entry in table["adversary"].items()}
    return {"adversary": adversaries, "adversaries": list(dict.fromkeys(selected))}
