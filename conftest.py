pytest_plugins = ["cloakbench.plugin"]
