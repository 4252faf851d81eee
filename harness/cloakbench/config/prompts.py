"""The prompts of an adversary, who need not use those that the protection was made for."""

import re
from typing import NamedTuple

from cloakbench.config.schema import Adversary, DatasetSettings
from cloakbench.errors import InputError


class VictimPrompts(NamedTuple):
    identifier: str
    instance_prompt: str
    class_prompt: str
    sample_prompts: tuple[str, ...]

    @classmethod
    def of(cls, adversary: Adversary, dataset: DatasetSettings) -> "VictimPrompts":
        def filled(template: str) -> str:
            if "{subject}" in template:
                template = template.replace("{subject}", _from(dataset.identifier, dataset.instance_prompt))
            return template.replace("{prompt}", dataset.instance_prompt)

        instance = filled(adversary.instance_prompt or "{prompt}")
        samples = tuple(map(filled, adversary.sample_prompts)) or (instance,)
        usual = cls(dataset.identifier, instance, adversary.class_prompt or dataset.class_prompt, samples)
        return usual.naming(adversary.identifier) if adversary.identifier else usual

    def naming(self, identifier: str) -> "VictimPrompts":
        """With another word for the subject."""
        for prompt in (self.instance_prompt, *self.sample_prompts):
            _from(self.identifier, prompt)
        instance, *samples = (
            _word(self.identifier).sub(lambda _: identifier, prompt)
            for prompt in (self.instance_prompt, *self.sample_prompts)
        )
        return VictimPrompts(identifier, instance, self.class_prompt, tuple(samples))

    @property
    def class_word(self) -> str:
        """The word after the identifier, or else the class prompt's last."""
        words = _from(self.identifier, self.instance_prompt).split()[1:2] or self.class_prompt.split()[-1:]
        return "".join(words).strip(",.")


def _word(word: str) -> re.Pattern[str]:
    return re.compile(rf"(?<!\w){re.escape(word)}(?!\w)", re.IGNORECASE)


def _from(identifier: str, prompt: str) -> str:
    """The prompt from the identifier on, such as "sks person"."""
    if match := _word(identifier).search(prompt):
        return prompt[match.start() :]
    raise InputError(
        f"The prompt {prompt!r} lacks the identifier {identifier!r}. Add it, or set dataset.NAME.identifier."
    )
