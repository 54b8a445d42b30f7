from datetime import timedelta

import pytest

from amends.domain.actions.related import RelatedActions
from amends.domain.catalog.model import Catalog
from amends.domain.review import corrections
from amends.domain.review.verdicts import apply_verdict, preview_verdict
from amends.domain.undo.decisions import Undos
from amends.domain.undo.rulings import Policy
from amends.domain.undo.triage import triage
from amends.domain.undo.undo_messages import UndoMessage, apply_report, bounce
from support.samples import BY_A_PERSON, CATALOG, action, after, key, undo

LETTER = '[tools.letter]\nclass = 4\nundo = "http://p"\ncorrection = "Ignore {args.subject}."'
POLICY = Policy(Catalog.parse(CATALOG.format(url="http://p") + LETTER), timedelta(minutes=15))
APPROVE = BY_A_PERSON.model_copy(update={"id": "v", "verdict": "approve", "at": after(9000)})
AROUND = [action("later", 9, target="taken"), action("pivot", 9, call_id="sealed", pivot=True)]


def approve(subject, params=None, reason=None):
    current = Undos([undo("a", "review", reason=reason)])
    related = RelatedActions([subject, *AROUND])
    return preview_verdict({key("a"): params or {}}, APPROVE, related, current, POLICY)[key("a")]


@pytest.mark.parametrize(
    ("traits", "step"),
    [
        ({"observed_by": ("kitchen",)}, "compensate"),
        ({"call_id": "sealed"}, "compensate"),
        ({"window_until": after(60)}, "compensate"),
        ({"reversibility": "irreversible"}, "compensate"),
        ({"class_": 5}, "compensate"),
        ({"tool": "sms", "status": "held"}, "compensate"),
        ({"target": "taken"}, "reverse"),
        ({"conflicts": ("args",)}, "reverse"),
        ({"class_": None, "reversibility": None}, "reverse"),
        ({"status": "held"}, "cancel"),
        ({"status": "failed"}, "record"),
    ],
)
def test_an_approval_runs_with_the_verb_that_fits(traits, step):
    proposal = approve(action("a", **traits))

    assert (proposal.ruling.step, proposal.obstacle) == (step, None)


def test_an_objection_that_arises_after_an_approval_goes_back_to_a_person():
    approved = Undos([approve(action("a", observed_by=("kitchen",))).after])
    moved = RelatedActions([action("a", observed_by=("kitchen",), target="taken"), *AROUND])

    assert triage(key("a"), moved, approved, POLICY, APPROVE.at).reason == "superseded"


def test_an_unfinished_action_is_undone_only_for_a_person_who_was_told_of_it():
    started = action("a", status="started")

    assert approve(started, reason="uncertain").ruling.step == "reverse"
    assert approve(started, reason="asked").ruling.step == "wait"


@pytest.mark.parametrize(
    ("subject", "params", "reason", "why"),
    [
        (action("a", tool="print_ticket"), {}, None, "no compensator"),
        (action("a", tool="letter", args={}), {}, None, "incomplete"),
        (action("a", tool="letter", inverse={"params": {"message": "x"}}), {}, None, "incomplete"),
        (action("a", tool="sms"), {"message": "At {args.time}"}, None, "incomplete"),
        (action("a", tool="sms"), {"message": "At {arg.time}"}, None, "incomplete"),
        (action("a", tool="sms"), {"message": " "}, None, "incomplete"),
        (action("a"), {}, "undone_twice", "twice"),
        (action("other"), {}, "not_found", "has arrived"),
    ],
)
def test_what_cannot_be_approved_says_why(subject, params, reason, why):
    assert why in approve(subject, params, reason).obstacle


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ({}, "Ignore Friday."),
        ({"message": "Not {args.subject}!"}, "Not Friday!"),
        ({"message": "Smile :-} {or not}"}, "Smile :-} {or not}"),
    ],
)
def test_a_persons_params_are_laid_over_the_correction_and_the_actions_own(edit, message):
    letter = action("a", tool="letter", args={"subject": "Friday"}, inverse={"params": {"to": "x"}})

    sent = corrections.merged_params(
        letter, POLICY.catalog.tool("letter"), approve(letter, edit).after
    )

    assert sent == {"to": "x", "message": message}


def test_a_verdict_counts_only_at_the_seq_that_the_person_saw_and_only_once():
    current, member = undo("a", "review"), approve(action("a")).member

    given = apply_verdict(current, APPROVE, member)

    assert given.state == "requested"
    assert apply_verdict(given, APPROVE, member) is None
    assert (
        apply_verdict(current.next_decision("noted", "review", after(1)), APPROVE, member) is None
    )


def test_a_late_report_on_a_refund_that_bounced_does_not_reopen_the_one_that_replaced_it():
    bounced = bounce(undo("a", "reversed", ref="re_1"), None, "", after(1))
    replaced = bounced.next_decision("finished", "reversed", after(2), ref="re_2")

    def after_failure_of(ref):
        about = {"tenant_id": "default", "action_id": "a", "outcome": "failed", "ref": ref}
        report = UndoMessage(kind="report", id=ref, received=after(3), **about)
        return apply_report(replaced, report, action("a"), after(3)).state

    assert (after_failure_of("re_1"), after_failure_of("re_2")) == ("reversed", "failed")


@pytest.mark.parametrize(
    "spellings",
    [
        ("+1 (555) 010-0100", "+15550100100", "1.555.010.0100", "whatsapp:+15550100100"),
        ("Guest <Guest@Example.com>", " guest@example.com"),
    ],
)
def test_one_address_is_one_recipient_however_it_is_spelt(spellings):
    assert (
        len(
            {
                *map(corrections.normalise_address, spellings),
                corrections.normalise_address("+15550100101"),
            }
        )
        == 2
    )
