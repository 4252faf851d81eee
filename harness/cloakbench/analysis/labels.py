"""What each row and column really is. Labels follow from the settings, so an override cannot outrun them."""

from typing import Any

from cloakbench.catalog import CONTROLS, METHODS, METRICS, PURIFIERS, TRAINERS
from cloakbench.config.methods import OUTSIDE, base_of
from cloakbench.data.subject import PER_ROLE

Table = dict[str, Any]

STUDY_METACLOAK_STEPS = 14_400
THINNED = 0.95  # of a perturbation's root mean square


def title(method: str) -> str:
    return METHODS[method].title if method in METHODS else method.capitalize() if method in CONTROLS else method


def description(method: str, settings: Table) -> str:
    """Empty for a user's method that is not enrolled."""
    if OUTSIDE in settings:
        return "Images protected by another program."
    base = base_of(method, settings)
    return METHODS[base].description if base in METHODS else CONTROLS.get(method, "")


def outside(measured: Table) -> str:
    """Of another program's images."""
    label = f"changed by up to {measured['largest_change']} levels"
    if measured["resized"] and measured["kept"] < THINNED:
        return (
            f"{label}; our resizing thinned the perturbation of {measured['resized']} images to {measured['kept']:.0%}"
        )
    return label + f"; {measured['resized']} images were resized" * bool(measured["resized"])


def recipe(adversary: Table) -> str:
    """What an adversary does, in a line."""
    if not adversary:
        return "the study's: no countermeasure"
    parts, name = [], adversary["purifier"]
    if adversary["clean_images"]:
        parts.append(f"{adversary['clean_images']} of {PER_ROLE} images found clean")
    if name:
        settings = ", ".join(f"{key} {value}" for key, value in adversary["purify"].items())
        parts.append((PURIFIERS[name].title if name in PURIFIERS else name) + f" ({settings})" * bool(settings))
    parts.append(TRAINERS.get(adversary["trainer"]) or adversary["trainer"])
    if adversary["victim"]:
        parts.append(f"on {adversary['victim']['name']}")
    others = ("identifier", "instance_prompt", "class_prompt", "sample_prompts", "seed")
    return "; ".join(parts + [f"{key} {adversary[key]!r}" for key in others if adversary[key] not in (None, [])])


def qualifier(method: str, settings: Table) -> str:
    """What follows a method's title, where the title alone would mislead."""
    base = base_of(method, settings)
    parts = [] if base == method else [f"a variant of {title(base)}"]
    if base == "photoguard":
        parts.append("as run in the study: with Mist's kind of target")
    elif base == "simac":
        parts.append("with its feature loss" if settings["feature_weight"] else "as released: no feature loss")
    elif base == "sds":
        parts.append(_sds(settings["score_weight"], settings["texture_weight"]))
    elif base == "metacloak":
        parts.append("as released: no meta-gradient")
        snapshots = 1 + settings["pool_steps"] // settings["snapshot_every"]
        if (steps := snapshots * settings["passes"] * settings["rounds"] * settings["steps"]) < STUDY_METACLOAK_STEPS:
            parts.append(f"shortened to {steps:,} of {STUDY_METACLOAK_STEPS:,} steps")
    elif base == "ace_attack" and settings["latent_weight"]:
        parts.append("ACE+, in its paper's form")
    if settings.get("train", {}).get("precision") == "pure-bf16":
        parts.append("its bf16 surrogate barely trains")
    if (offset := settings.get("budget_offset", 0)) <= -0.5:
        parts.append(f"optimized within budget − {-offset:g}")
    return "; ".join(parts)


def _sds(score: float, texture: float) -> str:
    if texture:
        return "as run in the study: with a texture term" if score == texture else "with a texture term"
    return "raising the denoising loss (+)" if score > 0 else "lowering the denoising loss (−)"


def some(names: list[str], most: int = 8) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def comparison(metric: str, setup: Table) -> str:
    """The sets of images behind a metric whose value depends on them; otherwise nothing."""
    entry = METRICS[metric]
    if not (entry.frechet or entry.follows_compare_with):
        return ""
    originals = entry.follows_compare_with and setup["compare_with"] == "originals"
    against = "training originals" if originals else "held-out references"
    return f"{setup['sample']['images']} generated against {PER_ROLE} {against}"
