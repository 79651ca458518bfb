"""Write the choice between a mixture's two means with `ifelse`, which JAGS evaluates faster than an index."""

from jagsbridge.bugs.tree import Expression, Name, Number, call, map_statement
from jagsbridge.errors import listing
from jagsbridge.optimize.draft import Draft
from jagsbridge.plan.plan import Kind, Plan
from jagsbridge.structure.dependencies import parent_names


def spell_out_choices(plan: Plan) -> Plan:
    graph, statements = plan.graph, plan.program.model
    pairs = {
        plate.name
        for plate in graph.parameters
        if plate.family == "dcat" and graph.scope(plate).parameters()[0][0].shape[-1] == 2
    }
    # Other priors, such as a precision's gamma, are conjugate only behind an index.
    others = {plate.name for plate in graph.parameters if plate.family != "dnorm"}
    changed: dict[str, None] = {}

    def change(reference: Name) -> Expression:
        match reference:
            case Name(name, (Name(label) as index,)) if label in pairs and graph.shapes[name] == (2,):
                if not others & parent_names(graph, [name]):
                    changed[name] = None
                    first, second = (Name(name, (Number(at),)) for at in (1, 2))
                    return call("ifelse", call("-", index, Number(1)), second, first)
        return reference

    spelled = tuple(map_statement(statement, change) for statement in statements) if pairs else ()
    if not changed:
        return plan
    draft = Draft(plan, Kind.CHOOSE)
    draft.notes.append(f"Chose between the two cells of {listing(list(changed))} with ifelse.")
    return draft.finish_with(spelled)
