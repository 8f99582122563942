def test_a_dag_of_functions_runs_each_node_once_for_each_execute(ray_program):
    ray_program(
        """
        import os, types, pytest, ray
        from ray.dag import DAGNode, InputNode, MultiOutputNode

        ray.init(num_cpus=2)
        add = ray.remote(lambda a, b=0: a + b)
        token = ray.remote(lambda: os.urandom(8)).bind()
        first, second = ray.get(MultiOutputNode([token, add.bind(token, b"")]).execute())
        assert first == second != ray.get(token.execute()) and isinstance(token, DAGNode)

        with InputNode() as given:
            whole, parts = add.bind(add.bind(given, 1), b=given), add.bind(given[0], given.x)
            attribute = add.options(name="named").bind(given.x)
        assert ray.get([whole.execute(2), parts.execute(1, x=5)]) == [5, 6]
        assert ray.get(attribute.execute(types.SimpleNamespace(x=7))) == 7
        assert attribute.get_options()["name"] == "named"

        nested = ray.remote(lambda box: ray.get(box.refs)).bind(
            types.SimpleNamespace(refs=[add.bind(1, 2), ray.put(4)])
        )
        assert ray.get(nested.execute()) == [3, 4]

        with InputNode() as other, pytest.raises(AssertionError, match="one unique InputNode"):
            add.bind(given, other).execute(1)
        with pytest.raises(AttributeError, match="cannot be used"):
            token.remote()
        with pytest.raises(NotImplementedError, match="compiled graph"):
            whole.experimental_compile()
        """
    ).succeed()


def test_a_dag_calls_an_actor_in_the_order_of_binding(ray_program):
    ray_program(
        """
        import pytest, ray
        from ray.dag import InputNode, MultiOutputNode

        @ray.remote
        class Log:
            def __init__(self, *items):
                self.items = list(items)

            def add(self, item):
                self.items.append(item)
                return self.items

            @ray.method(num_returns=2)
            def ends(self):
                return self.items[0], self.items[-1]

        ray.init(num_cpus=2)
        with InputNode() as given:
            log = Log.bind(ray.remote(lambda: "a").bind())
            log.add.bind(given)
            last = log.add.options(name="last").bind("c")
            with pytest.raises(ValueError, match="InputNode"):
                Log.bind([given])
        assert ray.get([last.execute(1), last.execute(2)]) == [["a", 1, "c"], ["a", 2, "c"]]

        live = Log.remote(1, 2)
        start, end = live.ends.bind()
        assert ray.get(MultiOutputNode([end, start]).execute()) == [2, 1]
        with pytest.raises(TypeError):
            live.add.bind()
        with pytest.raises(AttributeError):
            log.no_such_method
        """
    ).succeed()
