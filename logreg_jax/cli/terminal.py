"""Text for a terminal."""

import re

# Messages from logreg_jax.tables put parameter names in backticks.
_PARAMETER = re.compile(r"`([a-z_]+)(=True|=False)?`")


def remove_control_characters(text: str) -> str:
    """One line, in which a name from the user's file cannot send commands to the terminal."""
    return "".join(character if character.isprintable() else " " for character in text)


def format_message(message: object) -> str:
    """One line that refers to options, not to Python parameters."""

    def format_option(match: re.Match[str]) -> str:
        return ("--no-" if match[2] == "=False" else "--") + match[1].replace("_", "-")

    return remove_control_characters(_PARAMETER.sub(format_option, str(message)))
