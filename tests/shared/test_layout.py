"""`shared` holds only what at least two services need."""

import grimp

SERVICES = {"agent_worker", "gateway", "indexer"}
# No service runs the migrations, but they belong with the tables that they create.
MIGRATIONS = ("shared.db.migrat", "shared.db.sql_functions")


def test_each_shared_module_is_imported_by_at_least_two_services():
    graph = grimp.build_graph("shared", *SERVICES, cache_dir=None)
    users = {
        module: SERVICES & {importer.partition(".")[0] for importer in graph.find_downstream_modules(module)}
        for module in graph.find_descendants("shared")
        if not graph.find_children(module) and not module.startswith(MIGRATIONS)
    }
    assert users
    assert {module: services for module, services in users.items() if len(services) < 2} == {}
