from unittest.mock import Mock

import pytest

from gpuyard_protocol.errors import Error, NotFoundError
from gpuyard_provider.admin.fleet import accept
from gpuyard_provider.storage.proposals import Proposal, ProposalStore

PROPOSAL = Proposal(key="7-00ff", task=7, generation=2, hosts=("a", "b"), why="c is lost")


def test_a_yes_is_to_the_move_that_the_daemon_proposes_now(tmp_path):
    provider, daemon = Mock(state=tmp_path), ProposalStore(tmp_path)
    daemon.write([PROPOSAL])
    assert accept(provider, 7) == "to go on from its checkpoint on a, b, as c is lost"
    with pytest.raises(NotFoundError):
        accept(provider, 8)
    daemon.write([])
    with pytest.raises(NotFoundError):
        accept(provider, 7)
    provider.journal.operator.accept.assert_called_once_with("7-00ff", 2)


def test_no_file_is_no_proposal_and_a_newer_one_is_refused(tmp_path):
    assert ProposalStore(tmp_path).read() == ()
    (tmp_path / "proposals.json").write_text('{"version": 2, "proposals": []}')
    with pytest.raises(Error, match="newer release"):
        ProposalStore(tmp_path).read()
