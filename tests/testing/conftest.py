"""An in-memory payment provider with a correct integration, which tests break part by part."""

import sys
from dataclasses import replace

import pytest

import amends
from amends.testing import Subject

ENTRY = {
    "class": "3",
    "ref": '"{result.id}"',
    "window": '"30d"',
    "undo": '"till:refund"',
    "inspect": '"till:inspect"',
}


class Till:
    """A stand-in for the module `till`, so that a test can break a function by replacing it."""

    def __init__(self, catalog):
        self.catalog = catalog
        self.charged, self.keys, self.calls = {"earlier": 900}, set(), []
        self.mode = "working"

    def pay_back(self, payment, cents, key):
        self.calls.append(key)
        if self.mode == "down":
            raise ConnectionError("the provider is down")
        if self.mode == "working" and (key is None or key not in self.keys):
            self.keys.add(key)
            self.charged[payment] -= cents

    def charge(self):
        self.charged["p1"] = 2500
        return {"result": {"id": "p1"}, "prior_state": {"cents": 0}, "new_state": {"cents": 2500}}

    def refund(self, undo):
        self.pay_back("p1", 2500, undo.key)

    def inspect(self, action):
        return amends.compare(action, {"cents": self.charged["p1"]})

    def subject(self, entry=(), **changes):
        """Return the subject. `entry` overrides the tool's catalog keys, and None removes a key."""
        lines = [f"{key} = {value}" for key, value in (ENTRY | dict(entry)).items() if value]
        self.catalog.write_text("\n".join(["[tools.charge]", *lines]))
        sound = Subject(
            tool="charge",
            catalog=self.catalog,
            act=self.charge,
            state=lambda: {payment: cents for payment, cents in self.charged.items() if cents},
            edit=lambda event: self.charged.update(p1=2000),
            fail=lambda event: setattr(self, "mode", "down"),
            swallow=lambda event: setattr(self, "mode", "swallowing"),
        )
        return replace(sound, **changes)


@pytest.fixture
def new_till(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))

    def new():
        till = Till(tmp_path / "amends.toml")
        monkeypatch.setitem(sys.modules, "till", till)
        return till

    return new


@pytest.fixture
def till(new_till):
    return new_till()
