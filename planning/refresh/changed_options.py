"""How a run's options differ from those that made the previous version."""

from foldpack.records.options import DECLARATIONS, Declaration, Options


def between(then: Options, now: Options) -> dict[str, tuple[str, str]]:
    """Each flag that differs, with its value then and now."""
    old, new = then.to_json(), now.to_json()
    changed = {
        option.flag: (spelled(option, old[name]), spelled(option, new[name]))
        for name, option in DECLARATIONS.items()
        # That limit changes no record, and an earlier foldpack had another default.
        if old.get(name) != new.get(name) and name != "max_rows"
    }
    return changed | ({"--reassign": ("not given", "given")} if now.run.reassign else {})


def spelled(option: Declaration, value: object) -> str:
    """A value from a manifest, much as it's typed."""
    if isinstance(value, bool):
        return "not given" if value == option.default else "given"
    if isinstance(value, dict):
        value = ",".join(f"{key}={part}" for key, part in value.items())
    if isinstance(value, list):
        value = ["#".join(part.values()) if isinstance(part, dict) else part for part in value]
        value = ("x" if all(isinstance(part, int) for part in value) else ",").join(map(str, value))
    return "not given" if value in (None, "") else str(value)
