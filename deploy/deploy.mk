.PHONY: env

env: ## Write a .env with fresh secrets, for docker-compose.yml
	@$(PYTHON) deploy/new_env.py
