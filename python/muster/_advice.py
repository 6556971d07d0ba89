"""How to go on with a run, in Python's words."""

from collections.abc import Mapping

from ._command import Event


def next_step(state: Event, place: Mapping[str, object]) -> str:
    """`place` has the keywords that found the run, which the next call needs too."""
    return "\n".join(_in_python(hint, state, place) for hint in state["next"])


def _in_python(hint: Event, state: Event, place: Mapping[str, object]) -> str:
    """A command that the package has no function for stays a command."""
    text, flags, run = hint["text"], hint["flags"], state["run"]
    match hint["command"]:
        case []:
            return str(text)
        case ["watch", _]:
            return f"{text}: {_call('wait', run, place)}"
        case ["resume" | "retry" as function, _]:
            keywords = [f"{flag.replace('-', '_')}={value or True}" for flag, value in flags.items()]
            return f"{text}: {_call(function, run, place, *keywords)}"
        case ["logs", *_] if state["planned_by"] is not None:
            return f"{text}: {_call('get', run, place)}.to_records()"
        case ["run", _]:
            return f'{text}: pass keep="{run}"'
    words = [f"--{flag} {value or ''}".rstrip() for flag, value in flags.items()]
    return f"{text}: muster {' '.join([*hint['command'], *words])}"


def after_interrupt(state: Event, place: Mapping[str, object]) -> str:
    step = next_step(state, place) or f"See its results with: {_call('get', state['run'], place)}"
    return f"{state['summary']}\n{step}"


def after_early_interrupt(run: str | None, place: Mapping[str, object]) -> str:
    """For a command that ended before it could say where its run stands."""
    if run is None:
        return "No run was seen to start. `muster list` shows whether one did."
    return f"Go on with: {_call('resume', run, place)}"


def _call(function: str, run: str, place: Mapping[str, object], *more: str) -> str:
    names = ["server", "config"] if function in ("resume", "retry") else ["server"]
    keywords = [f'{name}="{place[name]}"' for name in names if name in place]
    arguments = ", ".join([f'"{run}"', *more, *keywords])
    return f"muster.{function}({arguments})"
