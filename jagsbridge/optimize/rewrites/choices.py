"""Write the choice between a mixture's two means with `ifelse`, which JAGS evaluates faster than an index."""

from jagsbridge.bugs.tree import Expression, Name, Number, ancestors_of, call, map_statement
from jagsbridge.errors import listing
from jagsbridge.optimize.draft import Version


def spell_out_choices(version: Version) -> Version:
    graph, statements = version.graph, version.program.model
    pairs = {
        block.name
        for block in graph.parameters
        if block.family == "dcat" and graph.scope(block).parameters()[0][0].shape[-1] == 2
    }
    # Other priors, such as a precision's gamma, are conjugate only behind an index.
    others = {block.name for block in graph.parameters if block.family != "dnorm"}
    changed: dict[str, None] = {}

    def change(reference: Name) -> Expression:
        match reference:
            case Name(name, (Name(label) as index,)) if label in pairs and graph.shapes[name] == (2,):
                if not others & ancestors_of([name], statements, through_random=False):
                    changed[name] = None
                    first, second = (Name(name, (Number(at),)) for at in (1, 2))
                    return call("ifelse", call("-", index, Number(1)), second, first)
        return reference

    spelled = tuple(map_statement(statement, change) for statement in statements) if pairs else ()
    if not changed:
        return version
    return version.restated(
        spelled, version.data, f"Chose between the two cells of {listing(list(changed))} with ifelse."
    )
