"""An example suite. Run it with `pytest examples/testing`, and add `--cov=shop` for coverage."""

from unittest import mock

import pytest
import shop

import tinyray
from tinyray.util.scheduling_strategies import NodeAffinitySchedulingStrategy


@pytest.mark.tinyray(strict=True)
def test_an_order_is_priced(tinyray_cluster):
    assert shop.total({"tea": 2, "milk": 1}) == 10


def test_a_bad_order_is_refused(tinyray_shared):
    with pytest.raises(ValueError, match="cannot order 0 of tea"):
        shop.total({"tea": 0})


def test_prices_come_from_the_price_service():
    with tinyray.init(local_mode=True), mock.patch("shop.fetch_price", return_value=100) as service:
        assert shop.total({"tea": 2}) == 200
    service.assert_called_once_with("tea")


def test_an_order_gives_up_if_it_gets_no_worker(tinyray_cluster):
    with tinyray_cluster.faults.hold("RequestWorkerLease"), pytest.raises(TimeoutError):
        shop.total({"tea": 1}, timeout=0.1)


def test_an_order_is_priced_on_a_bad_network(tinyray_cluster):
    tinyray_cluster.faults.chaos()
    assert shop.total({"tea": 2, "milk": 1}) == 10


def test_the_stock_starts_afresh_after_a_crash(tinyray_cluster):
    stock = shop.Stock.remote({"tea": 5})
    tinyray.get(stock.take.remote("tea", 2))
    tinyray_cluster.faults.crash(stock)
    assert tinyray.get(stock.count.remote("tea")) == 5


@pytest.mark.tinyray(nodes=[{"num_cpus": 1}, {"num_cpus": 1}], node_timeout=0.5)
def test_the_stock_moves_off_a_node_that_is_cut_off(tinyray_cluster):
    (node,) = tinyray_cluster.worker_nodes
    there = NodeAffinitySchedulingStrategy(node.node_id, soft=True)
    stock = shop.Stock.options(scheduling_strategy=there).remote({"tea": 5})
    tinyray.get(stock.count.remote("tea"))
    with tinyray_cluster.faults.partition(node):
        assert tinyray.get(stock.count.remote("tea"), timeout=30) == 5
