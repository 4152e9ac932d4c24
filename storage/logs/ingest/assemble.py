"""Makes a stored dataset's arrays, labels and spaces from ordered rows."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...batch import Array, Batch, Bools, Floats, Ints, dimension, root_of
from ...errors import InputError
from ...layout import MAX_LABELS, SAMPLING_WEIGHT, are_labels
from ...spaces import Space, bounds, is_continuous, leaves, shape_of, show
from ..arrow import parse_text
from ..arrow.convert import describe, from_numpy, innermost, is_list, is_text, present, to_numpy
from ..source import Cells, Faults, Settings, Table
from .behavior import SUM_TOLERANCE, codes_of, declared_prob, implied_action_space
from .external_sort import is_run
from .inferred_spaces import declared_action_space, infer_space, several_choices
from .missing import filled, last_known
from .normalize import disagree
from .rewards import episode_outcome, once_an_episode
from .schema import LogSchema

_MAX_PADDING = 256  # Columns of zeros that a table of probabilities may gain, for actions that it leaves out.


class Assembler:
    """`steps` are the table's rows that are steps, in order, and `faults` counts along them."""

    def __init__(self, table: Table, schema: LogSchema, settings: Settings, steps: Ints, faults: Faults) -> None:
        self._table, self._schema, self._settings, self._steps, self._faults = table, schema, settings, steps, faults
        self._is_run = is_run(steps)
        self._columns: dict[str, Array] = {}
        self._labels: dict[str, tuple[str, ...]] = {}
        self._spaces: dict[str, Space] = {}
        self._action_space = implied_action_space(settings, schema)
        self.lacks_outcome = np.zeros(len(steps), dtype=bool)

    def batch(self, ends: Mapping[str, Array], *, first: Ints, last: Ints, closing: Ints) -> Batch:
        """Each episode has a `first` and a `last` step, and perhaps a `closing` row (else -1) after them."""
        self._columns |= ends
        episodes = Batch(ends)
        if self._schema.parts("obs"):
            self._observations(episodes, last, closing)
        if self._schema.parts("action"):
            self._actions()
        for name in self._schema.columns:
            root = root_of(name)
            if root == "report":
                self._put(name, (lists := self._take(name)).flatten())
                self._columns[f"count.{name}"] = to_numpy(pc.list_value_length(lists)).astype(np.int32)
            elif root in ("reward", "log_prob", "info", "applied_action", "episode", "reset_info", "seed"):
                cells = self._take(name, first if dimension(name) == "episode" else None)
                is_dated = name in self._schema.times and is_text(cells)
                self._put(name, parse_text.times(cells, None) if is_dated else cells)
        self._episode_values(episodes, closing)
        if "id" in self._schema.columns and "episode.id" not in self._schema.columns:
            self._put("episode.id", self._take("id", first))
        if self._schema.parts("action"):
            self._propensities()
        return Batch(self._columns, self._labels, self._spaces)

    def _episode_values(self, episodes: Batch, closing: Ints) -> None:
        """The outcome, which the last step earns, and the sampling weight."""
        roles, nothing = self._schema.roles, pa.nulls(episodes.steps, pa.float64())
        if "outcome" in roles:
            cells = self._outcomes(episodes, closing) if "outcome" in self._schema.columns else nothing
            outcome, self.lacks_outcome = episode_outcome(
                cells, episodes, self._faults, roles["outcome"], self._settings
            )
            self._columns["reward"] = self._columns["reward"].copy()
            self._columns["reward"][episodes.last_row] += outcome
            if (kept := f"info.{roles['outcome']}") in self._columns:  # Its own column has it once too.
                self._columns[kept] = np.zeros(episodes.steps)
                self._columns[kept][episodes.last_row] = outcome
                self._columns.pop(f"has.{kept}", None)
                if episodes.steps > len(episodes):
                    self._columns[f"has.{kept}"] = np.isin(np.arange(episodes.steps), episodes.last_row)
        if "weight" in roles:
            cells = self._take(SAMPLING_WEIGHT) if SAMPLING_WEIGHT in self._schema.columns else nothing
            weight = once_an_episode(cells, episodes, self._faults, roles["weight"], "An episode has one weight.")
            if roles["weight"] != SAMPLING_WEIGHT:
                lacking = np.isnan(weight)[episodes.owner]
                self._faults.add(lacking, roles["weight"], lambda _: "the episode has no weight.", advise_skip=False)
            self._columns[SAMPLING_WEIGHT] = np.nan_to_num(weight, nan=1.0)
            self._columns.pop(f"has.{SAMPLING_WEIGHT}", None)

    def _outcomes(self, episodes: Batch, closing: Ints) -> Cells:
        """[step] An outcome that stands in an episode's closing row counts as in its steps that have none."""
        return pc.coalesce(self._take("outcome"), self._take("outcome", closing[episodes.owner]))

    def _take(self, name: str, rows: Ints | None = None) -> Cells:
        """A column's steps, or its `rows`, of which -1 is empty."""
        cells = self._table[name].chunk(0)
        if rows is not None:
            return cells.take(pa.array(rows, mask=rows < 0))
        return cells.slice(self._steps[0], len(self._steps)) if self._is_run else cells.take(self._steps)

    def _put(self, name: str, cells: Cells, labels: Sequence[str] | None = None) -> None:
        """Store a column with its mask, and text as codes. With `labels`, -1 is the code of any other text."""
        if cells.null_count:
            self._columns[f"has.{name}"] = present(cells)
        flat, shape = innermost(cells)
        if not is_text(flat):
            self._columns[name] = to_numpy(cells)
            return
        if labels is None and (labels := self._few_labels(name, flat)) is None:
            self._columns[name] = np.array(flat.fill_null("").to_pylist(), np.dtypes.StringDType()).reshape(-1, *shape)
            return
        codes = to_numpy(pc.index_in(flat, pa.array(labels, pa.string())), -1)
        self._columns[name] = np.where(present(flat), codes, 0).astype(np.int32).reshape(len(cells), *shape)
        self._labels[name] = tuple(labels)

    def _few_labels(self, name: str, texts: Cells) -> list[str] | None:
        """None for a column that is stored as text."""
        if name in self._schema.long_text or len(found := pc.unique(texts).drop_null()) > MAX_LABELS:
            return None
        return labels if are_labels(labels := self._in_order(name, found)) else None

    def _in_order(self, name: str, found: Cells) -> list[str]:
        """Labels as the file declares them, then sorted, so that the order of rows changes no code."""
        return list(dict.fromkeys([*self._schema.labels.get(name, ()), *sorted(found.to_pylist())])) or [""]

    def _is_vector(self, root: str) -> bool:
        types = [self._schema.columns[name] for name in self._schema.parts(root)]
        return root in self._schema.stacked and not any(column.is_text or column.shape for column in types)

    def _final_observations(self, name: str, seen: Cells, last: Ints, closing: Ints) -> Cells:
        """[episode] from a closing row that has no action, or else from the last step's next observation."""
        after = self._take(name, closing)
        if f"final_{name}" not in self._schema.columns:
            return after
        following = self._take(f"final_{name}", last)
        if describe(following).shape != describe(seen).shape or is_text(following) != is_text(seen):
            raise InputError(
                f"{self._schema.origin}: {name} is {describe(seen)}, but the next one is {describe(following)}."
            )
        return pc.coalesce(after, following.cast(seen.type, safe=False))

    def _feature(self, name: str, cells: Cells, after: Cells, has_final: Bools, episodes: Batch) -> tuple[Array, Array]:
        """One column of the observations and of the final ones, with text as codes and empty cells filled."""
        rule = self._settings.missing_obs
        if is_list(cells) and (rule is None or describe(cells).is_text):
            self._faults.add(~present(cells), self._source(name), lambda _: "the observation is empty.")
        if not describe(cells).is_text:
            is_float = describe(cells).numpy_dtype.kind == "f"
            if not is_float:
                self._faults.add(~present(cells), self._source(name), lambda _: "the observation is empty.")
            steps, finals = (to_numpy(side, np.nan if is_float else 0) for side in (cells, after))
            if is_float and rule is not None:
                return filled(name, steps, finals, rule, episodes, self._schema.tally)
            return steps, finals
        if rule == "carry_forward" and not is_list(cells):
            cells = cells.take(last_known(present(cells), episodes))
        both = pa.concat_arrays([cells, after])
        both = both if is_list(both) else both.fill_null("")
        if name in self._schema.long_text:
            self._put(name, both)
            return self._columns[name][: len(cells)], self._columns[name][len(cells) :]
        used = both.filter(np.append(np.ones(len(cells), dtype=bool), has_final))
        self._put(name, both, self._in_order(name, pc.unique(innermost(used)[0]).drop_null()))
        codes = np.maximum(self._columns[name], 0).astype(np.int64)
        self._columns.pop(f"has.{name}", None)
        return codes[: len(cells)], codes[len(cells) :]

    def _observations(self, episodes: Batch, last: Ints, closing: Ints) -> None:
        seen = {name: self._take(name) for name in self._schema.parts("obs")}
        after = {name: self._final_observations(name, cells, last, closing) for name, cells in seen.items()}
        has_final = np.any([present(cells) for cells in after.values()], axis=0)
        stored = {name: self._feature(name, seen[name], after[name], has_final, episodes) for name in seen}
        names = None
        if self._is_vector("obs"):
            names = [name.removeprefix("obs.") for name in stored]
            steps, finals = (np.stack(side, axis=1) for side in zip(*stored.values(), strict=True))
            stored = {"obs": (steps, finals)}
        for name, (steps, finals) in stored.items():
            self._columns[name] = steps
            if has_final.any():
                self._columns[f"final_{name}"] = np.where(
                    has_final.reshape(-1, *[1] * (finals.ndim - 1)), finals, np.zeros((), finals.dtype)
                )
                self._columns |= {} if has_final.all() else {f"has.final_{name}": has_final}
                self._labels |= {f"final_{name}": self._labels[name]} if name in self._labels else {}
        declared = self._schema.spaces.get("obs")
        if declared is None or not self._fits(declared, "obs", stored):
            values = {
                name: np.concatenate([steps, finals[has_final]]) if steps.ndim == 1 else steps
                for name, (steps, finals) in stored.items()
            }
            declared = infer_space("obs", values, self._labels, names or [self._schema.roles["obs"]])
        self._spaces["obs"] = declared

    def _source(self, name: str) -> str:
        """The file's own name for one of the columns of `obs` or `action`."""
        root, _, key = name.partition(".")
        return key if root in self._schema.stacked else name if key else self._schema.roles[root]

    def _fits(self, space: Space, root: str, names: Mapping[str, object]) -> bool:
        declared = leaves(space, root)
        if any(leaf["type"] == "Text" for leaf in declared.values()):  # A log's text has a space of its own.
            return False
        return declared.keys() == names.keys() and all(
            self._columns[n].shape[1:] == shape_of(declared[n]) for n in names
        )

    def _actions(self) -> None:
        parts = {name: self._take(name) for name in self._schema.parts("action")}
        if self._is_vector("action"):
            self._columns["action"] = np.stack([to_numpy(cells) for cells in parts.values()], axis=1)
            parts = {"action": None}
        for name, cells in parts.items():
            if cells is not None:
                self._faults.add(~present(cells), self._source(name), lambda _: "the action is empty.")
                self._put_action(name, cells)
        values = {name: self._columns[name] for name in parts}
        space = declared_action_space(self._action_space, values, self._labels) or self._space_of_probs()
        if space is None and (space := self._schema.spaces.get("action")) and not self._fits(space, "action", parts):
            space = None
        if space is None and self._is_vector("action") and values["action"].dtype.kind in "iu":
            space = several_choices(values["action"])
        self._spaces["action"] = space = space or infer_space("action", values, self._labels, [])
        if space["type"] == "Discrete":
            action, (low, high) = values["action"], bounds(space)
            outside = (action < low) | (action > high) | (action != np.floor(action))
            self._faults.add(
                outside, self._source("action"), lambda row: f"{action[row]} is not in the action space {show(space)}."
            )
        for name, leaf in leaves(space, "action").items():
            self._columns[name] = self._columns[name].astype(leaf["dtype"], copy=False)

    def _put_action(self, name: str, cells: Cells) -> None:
        labels = self._action_space.get("labels")
        is_free_text = name in self._schema.long_text and not (self._action_space or self._schema.parts("action_probs"))
        if is_free_text or (labels is None and not describe(cells).is_text):
            self._put(name, cells)
            return
        if labels is not None and not is_list(cells) and not is_text(cells):
            codes = codes_of(cells, labels)
            cells = pc.coalesce(pa.array(labels).take(pa.array(codes, mask=codes < 0)), cells.cast(pa.string()))
        keys = sorted(part.removeprefix("action_probs.") for part in self._schema.parts("action_probs") if "." in part)
        if self._schema.parts("action_probs") and not (labels or keys or name in self._schema.labels):
            raise InputError(
                f"{self._schema.origin}: the actions are labels, and nothing says which probability in "
                f"{self._schema.roles['probs']!r} is whose. List them in order with `action_space: {{labels: [...]}}`."
            )
        labels = labels or keys or self._in_order(name, pc.unique(innermost(cells)[0]).drop_null())
        self._put(name, cells, labels)
        unknown = self._columns[name].reshape(len(cells), -1).min(axis=1) < 0
        self._faults.add(
            unknown,
            self._source(name),
            lambda row: f"{cells[row].as_py()!r} is not among the actions {labels[:12]}.",
            advise_skip=False,
        )

    def _space_of_probs(self) -> Space | None:
        """The whole distribution shows every action, even one that was never taken."""
        parts = self._schema.parts("action_probs")
        if not parts or "action" in self._labels or "action" in self._schema.spaces:
            return None
        numbers = _numbered(parts)
        count = len(parts) if parts != ["action_probs"] else int(np.prod(self._schema.columns["action_probs"].shape))
        declared = {"n": max(numbers) - min(numbers) + 1, "start": min(numbers)} if numbers else {"n": count}
        return declared_action_space(declared, {n: v for n, v in self._columns.items() if n == "action"}, {})

    def _propensities(self) -> None:
        space, roles = self._spaces["action"], self._schema.roles
        has = self._columns.get("has.log_prob", "log_prob" in self._columns)
        logs = np.where(has, self._columns.get("log_prob", np.zeros(len(self._steps))), np.nan)
        if not any(map(is_continuous, leaves(space, "action").values())):
            self._faults.add(
                logs > 1e-6,
                roles.get("prob", roles.get("log_prob")),
                lambda row: (
                    f"the probability is {np.exp(logs[row]):.6g}, which is above 1. If it is a density, "
                    "give the actions' bounds with `action_space: {low: ..., high: ...}`."
                ),
            )
        if self._settings.behavior is not None:
            self._declared(space, logs)
        elif "prob_treated" in self._schema.columns:
            self._treated(space)
        if self._schema.parts("action_probs"):
            self._whole_distribution(space, logs)

    def _put_prob(self, prob: Floats) -> None:
        """Store each action's probability, which is NaN where it is not known."""
        self._columns.pop("has.log_prob", None)
        self._put("log_prob", pa.array(np.log(np.where(prob > 0, prob, 1)), mask=np.isnan(prob)))

    def _declared(self, space: Space, logged: Floats) -> None:
        parts, roles = [self._take(name) for name in self._schema.parts("action")], self._schema.roles
        prob = declared_prob(self._settings, self._schema, space, parts)
        self._faults.add(
            prob <= 0,
            roles["action"],
            lambda row: f"{','.join(str(cells[row].as_py()) for cells in parts)!r} has no share in `behavior`.",
            fatal=True,
        )
        self._faults.add(
            disagree(np.log(prob), logged),
            roles.get("prob", roles.get("log_prob")),
            lambda row: (
                f"the log gives the probability {np.exp(logged[row]):.6g}, and `behavior` gives {prob[row]:.6g}. "
                "Leave `behavior` out, or turn this column's role off with `false`."
            ),
            fatal=True,
        )
        self._put_prob(prob)

    def _treated(self, space: Space) -> None:
        column = self._schema.roles["prob_treated"]
        if space.get("n") != 2:
            raise InputError(
                f"{self._schema.origin}: `prob_treated` is the chance of the second of two actions, and the action "
                f"space is {show(space)}. Name the two with `action_space: {{labels: [untreated, treated]}}`."
            )
        chance = to_numpy(self._take("prob_treated"), np.nan)
        prob = np.where(self._columns["action"] == space["start"], 1 - chance, chance)
        self._faults.add(prob <= 0, column, lambda _: "the action that was taken has probability 0.")
        self._put_prob(prob)
        self._put("action_probs", from_numpy(np.stack([1 - chance, chance], axis=1), ~np.isnan(chance)))

    def _whole_distribution(self, space: Space, logs: Floats) -> None:
        roles = self._schema.roles
        probs, places, given = self._distribution(space)
        total, column = probs.sum(axis=1), roles["probs"]
        invalid = given & ~((np.abs(total - 1) <= SUM_TOLERANCE) & (probs.min(axis=1) >= 0))
        self._faults.add(
            invalid,
            column,
            lambda row: f"{probs[row].tolist()[:12]} is not a distribution: it sums to {total[row]:.6g}.",
        )
        taken = np.clip(self._columns["action"] - space["start"], 0, space["n"] - 1)
        column_of = np.full(space["n"], -1)
        column_of[places] = np.arange(len(places))
        own_column = column_of[taken]
        chance: Floats = np.where(own_column < 0, 0, probs[np.arange(len(probs)), own_column]).astype(np.float64)
        self._faults.add(given & (chance <= 0), column, lambda _: "the action that was taken has probability 0.")
        own = np.log(chance, out=np.full(len(chance), np.nan), where=given & (chance > 0))
        self._faults.add(
            disagree(own, logs),
            column,
            lambda row: (
                f"it gives the action taken {chance[row]:.6g}, but its own probability is {np.exp(logs[row]):.6g}."
            ),
        )
        logs = np.where(np.isnan(logs), own, logs)
        self._columns.pop("has.log_prob", None)
        self._put("log_prob", pa.array(logs, mask=np.isnan(logs)))
        if space["n"] - len(places) > _MAX_PADDING:
            return
        rounded = given & ~invalid & (np.abs(total - 1) > 1e-5)
        probs = probs / np.where(rounded, total, 1)[:, None]
        self._columns["action_probs"] = np.zeros((len(probs), space["n"]), probs.dtype)
        self._columns["action_probs"][:, places] = probs
        self._columns |= {} if given.all() else {"has.action_probs": given}

    def _distribution(self, space: Space) -> tuple[Array, list[int], Bools]:
        """[step, column] the behavior's probabilities, each column's action from 0, and the steps that have them."""
        parts = {name: self._take(name) for name in self._schema.parts("action_probs")}
        given = np.any([present(cells) for cells in parts.values()], axis=0)
        misfit = InputError(
            f"{self._schema.origin}: {self._schema.roles['probs']} must hold one probability for each action of "
            f"a discrete space, and the space is {show(space)}."
        )
        if space["type"] != "Discrete" or any(describe(cells).is_text for cells in parts.values()):
            raise misfit
        if "action_probs" in parts:
            if (probs := to_numpy(parts["action_probs"])).shape[1:] != (space["n"],):
                raise misfit
            return probs, list(range(space["n"])), given
        if "action" in self._labels:
            codes = {f"action_probs.{label}": code for code, label in enumerate(self._labels["action"])}
            places = [codes.get(name, -1) for name in parts]
        else:
            places = [number - space["start"] for number in _numbered(list(parts))] or list(range(len(parts)))
        if min(places) < 0 or max(places) >= space["n"] or any(map(is_list, parts.values())):
            raise misfit
        return np.stack([to_numpy(cells) for cells in parts.values()], axis=1).astype(np.float64), places, given


def _numbered(parts: Sequence[str]) -> list[int]:
    """The action that each column of probabilities is for, if all are named by a number."""
    keys = [name.partition(".")[2] for name in parts]
    return [int(key) for key in keys] if all(key.removeprefix("-").isdecimal() for key in keys) else []
