"""Take each part out of `classify` or `classify-deep` in turn, or add one, and score the result.

It uses the validation jobs, and so no test label. All the variants are nodes of one graph, in
which they share whatever they have in common.
"""

import copy
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator

import numpy as np
from accuracy import READING, Result
from jobs import validation_jobs
from suites import command_line, print_table

import flowtex
from flowtex.graph import document
from flowtex.graph.flatten import flatten
from flowtex.graph.model import Model

Nodes = dict[str, dict]
Edit = Callable[[Nodes], None]
RESULT = "decided.checked"
"""The node whose input `result` holds the graph's final log odds."""


def unwired(*ports: str) -> Edit:
    """Return an edit that takes the inputs of these names from the vote."""

    def edit(nodes: Nodes) -> None:
        for port in ports:
            del nodes["vote"]["in"][port]
            (nodes["vote"]["with"]["prior"] or {}).pop(port, None)

    return edit


def bypassed(name: str, instead: str) -> Edit:
    """Return an edit that wires whatever reads the node `name` to the node `instead`."""

    def edit(nodes: Nodes) -> None:
        for entry in nodes.values():
            for own, source in entry["in"].items():
                entry["in"][own] = instead if source == name else source

    return edit


def changed(use: str, **params: object) -> Edit:
    """Return an edit that sets parameters wherever the node `use` is used."""

    def edit(nodes: Nodes) -> None:
        for entry in nodes.values():
            entry["with"] |= params if entry["use"] == use else {}

    return edit


def without_network(nodes: Nodes) -> None:
    unwired("patterns")(nodes)
    for view in ("context", "regions"):
        del nodes[f"views.{view}"]["in"]["learned"]


def with_context(nodes: Nodes) -> None:
    nodes["vote"]["in"]["smooth_context"] = "views.smooth_context.twice"


def without_student(*edits: Edit) -> Edit:
    """The student takes long to train, so the other parts are tried without it."""

    def edit(nodes: Nodes) -> None:
        for each in (bypassed("answer", nodes["answer"]["in"]["evidence"]), *edits):
            each(nodes)

    return edit


OF_THE_VOTE: dict[str, dict[str, Edit]] = {
    "classify": {
        "Without the view `bands`": unwired("bands"),
        "Without the view `fine`": unwired("fine"),
        "Without the view `relative`": unwired("relative"),
        "Without the view `patterns`": unwired("patterns"),
        "Without the view `context`": unwired("smooth_context"),
        "Without the view `regions`": unwired("smooth_regions"),
        "Without the pretrained network": without_network,
        "Without `match_exposure`": bypassed("views.levelled.matched", "views.levelled.stretched"),
        "Without `variety`": changed("class_evidence", variety=0),
        "With the vote's prior alone": changed("learned_vote", ridge=1e5),
        "With no ridge in the vote": changed("learned_vote", ridge=0),
        "With no view dropped": changed("learned_vote", worth=0),
        "Without the class shares": bypassed("weighted", "vote"),
    },
    "classify-deep": {
        "Without DINOv2": unwired("smooth_deep"),
        "Without `pool_alike`": bypassed("pooled", "deep"),
        "With all twelve blocks of DINOv2": changed("pretrained", stage=12),
        "Without the view `patterns`": unwired("patterns"),
        "With the view `context`": with_context,
    },
}
OF_THE_STUDENT: dict[str, dict[str, Edit]] = {
    "classify": {
        "With the student": lambda _: None,
        "With a student that is never used alone": changed("second_opinion", alone=False),
    },
    "classify-deep": {"With the student": lambda _: None},
}


def with_variants(graph: str, edits: dict[str, Edit], seed: int) -> flowtex.Pipeline:
    """Return a graph with an output for each edit, after a first for the vote alone."""
    data = flowtex.load(graph, {"seed": seed}).graph.as_data()
    original, data["nodes"], data["outputs"] = data["nodes"], {}, {}
    for number, edit in enumerate([without_student(), *edits.values()]):
        nodes = copy.deepcopy(original)
        edit(nodes)
        odds = _added(nodes[RESULT]["in"]["result"], nodes, data["nodes"], {})
        data["nodes"][f"labels{number}"] = {"use": "argmax", "in": {"scores": odds}}
        data["outputs"][f"variant{number}"] = f"labels{number}.labels"
    return flowtex.Pipeline(Model(flatten(document.check_document(data, graph, flat=True), {})))


def _added(source: str, nodes: Nodes, shared: Nodes, names: dict[str, str]) -> str:
    """Add `source` and all that it reads to `shared`, unless it is there. Return its name there."""
    name, port = (source, "") if source in nodes else source.rpartition(".")[::2]
    if name not in nodes:
        return source
    if name not in names:
        inputs = {
            own: _added(each, nodes, shared, names) for own, each in nodes[name]["in"].items()
        }
        entry = nodes[name] | {"in": inputs}
        names[name] = next((n for n in shared if shared[n] == entry), f"node{len(shared)}")
        shared[names[name]] = entry
    return f"{names[name]}.{port}" if port else names[name]


def summary(scores: dict[str, np.ndarray], names: list[str]) -> Iterator[list]:
    """Yield the vote's scores, and then how each variant differs from them.

    `scores` holds `(job, variant)` for each group, with the jobs of all seeds.
    """
    yield ["The vote alone", *(each[:, 0].mean() for each in scores.values()), None, None, None]
    for number, name in enumerate(names, 1):
        changes = [each[:, number] - each[:, 0] for each in scores.values()]
        every = np.concatenate(changes)
        error = f"{every.mean():+.2f} ± {every.std() / len(every) ** 0.5:.2f}"
        means = (f"{each.mean():+.1f}" for each in changes)
        yield [name, *means, error, int(np.sum(every < -5)), int(np.sum(every > 5))]


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--graph", default="classify", choices=OF_THE_VOTE)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--every", type=int, default=1, help="take every nth job of each group")
    parser.add_argument("--group", help="take only this group of jobs, such as 'several images'")
    parser.add_argument("--student", action="store_true", help="try only the student's variants")
    given = parser.parse_args()
    warnings.simplefilter("ignore", flowtex.FlowtexWarning)
    edits = {name: without_student(edit) for name, edit in OF_THE_VOTE[given.graph].items()}
    edits = ({} if given.student else edits) | OF_THE_STUDENT[given.graph]
    scores = defaultdict(list)
    for seed in given.seeds:
        seen: Counter[str] = Counter()
        for job in validation_jobs(given.suites, seed):
            seen[job.group] += 1
            if (seen[job.group] + seed) % given.every or given.group not in (None, job.group):
                continue
            pipe = with_variants(given.graph, edits, seed)
            pipe.train(job.training, unlabelled=0, holdout=False, **READING)
            results = {name: Result(job) for name in pipe.graph.outputs}
            for image, truth in job.scored:
                maps = pipe.run(image, **READING).compute()
                for name, result in results.items():
                    result.add(maps[name].to_numpy(), None, truth)
            scores[job.group].append([result.score for result in results.values()])
            print(
                seed, job.group, job.name, np.round(scores[job.group][-1], 1).tolist(), flush=True
            )
    header = ["Variant", *scores, "All jobs", "Jobs 5 worse", "Jobs 5 better"]
    rows = summary({group: np.array(each) for group, each in scores.items()}, list(edits))
    print_table(f"`{given.graph}`: change in mean IoU, %", header, rows)


if __name__ == "__main__":
    main()
