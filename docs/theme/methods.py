"""Shows a free function that a class takes as a method, as in `predict = predicting.predict`."""

import copy

import griffe


class AssignedMethods(griffe.Extension):
    """Without this, such a method is listed as an attribute with no docstring."""

    def on_class(self, *, cls, **_):
        for name, member in list(cls.members.items()):
            if function := _assigned_function(cls, member):
                method = copy.copy(function)
                method.name = name
                method.lineno = member.lineno
                # The first parameter is the instance, which mkdocstrings hides by its name.
                others = list(function.parameters)[1:]
                method.parameters = griffe.Parameters(griffe.Parameter("self"), *others)
                if function.docstring:
                    method.docstring = copy.copy(function.docstring)
                    method.docstring.parent = method
                cls.set_member(name, method)


def _assigned_function(cls, member):
    if member.is_alias or not member.is_attribute:
        return None
    if not isinstance(member.value, griffe.ExprName | griffe.ExprAttribute):
        return None
    try:
        # From the module, since in `means = means` the class's own name would hide the function.
        found = cls.module[str(member.value)]
        found = found.final_target if found.is_alias else found
    except (KeyError, griffe.AliasResolutionError):
        return None
    return found if found.is_function else None
