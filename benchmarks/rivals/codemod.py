"""The two edits as an ordinary libcst codemod: python codemod.py FILE..."""

import sys
from pathlib import Path

import libcst as cst
from libcst import matchers as m
from libcst.codemod import CodemodContext, VisitorBasedCodemodCommand

KEYWORD = "force_oneshot_support"


class Edits(VisitorBasedCodemodCommand):
    @m.leave(m.Call(m.Attribute(attr=m.Name("create_allreduce_fusion_workspace"))))
    def add_keyword(self, _, call):
        if any(m.matches(argument, m.Arg(keyword=m.Name(KEYWORD))) for argument in call.args):
            return call
        value = cst.parse_expression('backend == "mnnvl"')
        added = call.args[-1].with_changes(keyword=cst.Name(KEYWORD), value=value)
        last = call.args[-1].with_changes(comma=call.args[0].comma)
        return call.with_changes(args=[*call.args[:-1], last, added])

    @m.leave(m.Assign([m.AssignTarget(m.Name("prefill_topk"))], m.Subscript()))
    def make_contiguous(self, _, assignment):
        method = cst.Attribute(assignment.value, cst.Name("contiguous"))
        return assignment.with_changes(value=cst.Call(method))


for path in map(Path, sys.argv[1:]):
    source = path.read_text()
    patched = Edits(CodemodContext()).transform_module(cst.parse_module(source)).code
    if patched != source:
        path.write_text(patched)
