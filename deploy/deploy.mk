.PHONY: env settings-page

env: ## Write a .env with fresh secrets, for docker-compose.yml
	@$(PYTHON) deploy/new_env.py

settings-page: $(INSTALLED) ## Bring the tables of docs/settings.md in line with the code
	@$(BIN)/python deploy/settings_page.py
