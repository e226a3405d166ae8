"""Reads a command as the help or the manual writes it, without running it."""

import click

from skill_evals.cli.main import main


def every_command(group=main, name="skill-evals"):
    yield name, group
    for word, command in getattr(group, "commands", {}).items():
        yield from every_command(command, f"{name} {word}")


def resolve(words):
    """The command that `skill-evals WORDS` names, and the words left for it."""
    command = main
    while isinstance(command, click.Group) and words and not words[0].startswith("-"):
        command, words = command.commands[words[0]], words[1:]
    return command, words


def flags_of(command):
    named = {flag for one in command.params for flag in (*one.opts, *one.secondary_opts)}
    return named | {"-h", "--help"}
