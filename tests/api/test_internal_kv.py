import pytest

import tinyray
from tinyray.experimental import internal_kv as kv

pytestmark = pytest.mark.usefixtures("session")


@pytest.mark.portable
def test_put_get_list_and_delete():
    assert kv._internal_kv_initialized()
    assert kv._internal_kv_get("job/1") is None
    assert kv._internal_kv_put("job/1", "one") is False
    assert kv._internal_kv_put(b"job/1", b"uno") is True
    assert kv._internal_kv_put("job/1", "eins", overwrite=False) is True
    assert kv._internal_kv_get("job/1") == b"uno"

    kv._internal_kv_put("job/2", b"\xff")
    kv._internal_kv_put("job/3", "apart", namespace="other")
    assert sorted(kv._internal_kv_list("job/")) == [b"job/1", b"job/2"]
    assert not kv._internal_kv_exists("job/3")

    assert kv._internal_kv_del("job/") == 0
    assert kv._internal_kv_del("job/", del_by_prefix=True) == 2
    assert kv._internal_kv_list("job/") == []
    assert kv._internal_kv_del("job/3", namespace="other") == 1


def test_one_of_several_tasks_wins_a_key_and_bad_input_changes_nothing():
    @tinyray.remote
    def claim(name):
        return None if kv._internal_kv_put("leader", name, overwrite=False) else name

    [winner] = filter(None, tinyray.get([claim.remote(name) for name in "abcd"]))
    with pytest.raises(TypeError, match="value must be str or bytes, not int"):
        kv._internal_kv_put("leader", 1)
    with pytest.raises(ValueError, match="key has 100,000 bytes"):
        kv._internal_kv_put("k" * 100_000, "")
    assert kv._internal_kv_get("leader") == winner.encode()
