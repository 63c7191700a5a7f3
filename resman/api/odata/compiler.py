"""Tree to Django expression."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

from django.db.models import Exists, F, OuterRef
from odata_query import ast

from resman.api.odata import functions, limits, operators
from resman.api.odata.errors import FilterError
from resman.api.odata.fields import Resource
from resman.api.odata.syntax import Literal, Name, Operator, start_of
from resman.api.odata.terms import Kind, Term, combine, slots

BUDGETS = {
    "fields, values and operators": limits.MAX_NODES,
    "uses of any and all": limits.MAX_COLLECTION_TESTS,
    "patterns": limits.MAX_PATTERNS,
}


@dataclass(frozen=True, slots=True)
class Variable:
    """The `a` of `attempts/any(a: ...)`."""

    name: str
    resource: Resource


class Compiler:
    """Compiles one filter.

    `selects` is true where all that matters is whether a condition is true. SQL's null does for false there, which
    leaves comparisons plain enough for an index. Under `not`, or compared with something, they must be exact.
    """

    def __init__(self, resource: Resource) -> None:
        self.resource = resource
        self.variable: Variable | None = None
        self.spent: Counter[str] = Counter()

    def condition(self, node: Any, depth: int = 0, selects: bool = True, hint: str = "") -> Term:
        term = self._compile(node, depth, selects)
        if not term.kind.fits(Kind.BOOLEAN):
            raise FilterError(f"expected a condition, not {term.kind.value}{hint}", start_of(node))
        return term.as_kind(Kind.BOOLEAN)

    def _compile(self, node: Any, depth: int, selects: bool = False) -> Term:
        self._spend("fields, values and operators", node)
        if depth > limits.MAX_DEPTH:
            raise FilterError(f"the filter is nested more than {limits.MAX_DEPTH} deep", start_of(node))
        depth += 1
        match node:
            case Literal():
                return node.term
            case Name():
                return self._field(node)
            case ast.BoolOp():
                return self._junction(node, depth, selects)
            case ast.Compare():
                comparison = self._comparison(node, depth)
                return comparison if selects else operators.never_null(comparison)
            case ast.UnaryOp():
                return self._unary(node, depth)
            case ast.BinOp():
                return self._arithmetic(node, depth)
            case ast.Call():
                return self._call(node, depth)
            case ast.CollectionLambda():
                return self._collection_test(node, depth)
        raise FilterError("a list can only follow in", start_of(node))

    def _spend(self, budget: str, node: Any) -> None:
        self.spent[budget] += 1
        if self.spent[budget] > BUDGETS[budget]:
            raise FilterError(f"the filter has more than {BUDGETS[budget]} {budget}", start_of(node))

    def _field(self, name: Name) -> Term:
        if self.variable is None:
            return self.resource.term(name, F)
        head, *rest = name.segments
        if head != self.variable.name:
            if name.full_name() not in self.resource.fields and name.full_name() in self.variable.resource.fields:
                raise FilterError(f"write {self.variable.name}/{name.full_name()}", name.position)
            return self.resource.term(name, OuterRef)
        if not rest:
            raise FilterError(f"{head} needs a field, like {head}/created_at", name.position)
        return self.variable.resource.term(replace(name, segments=tuple(rest)), F)

    def _junction(self, node: Any, depth: int, selects: bool) -> Term:
        """A chain of `and`, or of `or`, is one level deep however long it is."""
        word, operands = node.op.name, []
        while isinstance(node, ast.BoolOp) and _name_of(node.op) == word:
            operands.append(node.right)
            node = node.left
        terms = [self.condition(operand, depth, selects) for operand in (node, *reversed(operands))]
        return combine(Kind.BOOLEAN, slots(len(terms), f" {word.upper()} "), terms)

    def _comparison(self, node: Any, depth: int) -> Term:
        left = self._compile(node.left, depth)
        if node.comparator.name != "in":
            return operators.compare(node.comparator, left, self._compile(node.right, depth))
        for item in node.right.val:
            if not isinstance(item, Literal):
                raise FilterError("the list after in holds only values, like ('a', 'b')", start_of(item))
        return operators.is_among(left, [(item.term, item.position) for item in node.right.val])

    def _unary(self, node: Any, depth: int) -> Term:
        if node.op.name == "-":
            return operators.negate(node.op, self._compile(node.operand, depth))
        operand = self.condition(node.operand, depth, selects=False, hint="; after not, put it in parentheses")
        return combine(Kind.BOOLEAN, "NOT {0}", [operand])

    def _arithmetic(self, node: Any, depth: int) -> Term:
        return operators.calculate(node.op, self._compile(node.left, depth), self._compile(node.right, depth))

    def _call(self, node: Any, depth: int) -> Term:
        function = functions.find(node.func, len(node.args))
        if function.name == "matchesPattern":
            self._spend("patterns", node)
        return functions.call(function, [(self._compile(item, depth), start_of(item)) for item in node.args])

    def _collection_test(self, node: Any, depth: int) -> Term:
        if self.variable:
            raise FilterError("any and all cannot be used inside each other", start_of(node))
        self._spend("uses of any and all", node)
        collection = self.resource.collection(node.owner)
        members = collection.model._default_manager.filter(**{collection.link: OuterRef("pk")})
        if node.lambda_ is None:
            return Term(Kind.BOOLEAN, Exists(members))
        name = node.lambda_.identifier
        if len(name.segments) > 1:
            raise FilterError("a variable is one word, as in any(a: ...)", name.position)
        self.variable = Variable(name.full_name(), collection.resource)
        test = self.condition(node.lambda_.expression, depth)
        self.variable = None
        if node.operator.name == "any":
            return Term(Kind.BOOLEAN, Exists(members.filter(test.sql)))
        return Term(Kind.BOOLEAN, ~Exists(members.filter(combine(Kind.BOOLEAN, "{0} IS NOT TRUE", [test]).sql)))


def _name_of(operator: Any) -> str | None:
    return operator.name if isinstance(operator, Operator) else None
