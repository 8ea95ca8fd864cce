WEB := $(BIN)/python web/tasks.py

.PHONY: console web-types client-package check-web format-web test-web

dev: console
check: check-web
format: format-web
test-all: test-web console

console: $(INSTALLED) ## Build the console, if its sources changed
	@$(WEB) console

web-types: $(INSTALLED) ## Generate the TypeScript types of the API from /openapi.json
	@$(WEB) types

client-package: $(INSTALLED) ## Pack the stream client and the useChat hook into dist/
	@$(WEB) package

check-web: web-types
	$(WEB) npm run --silent check

format-web: $(INSTALLED)
	$(WEB) npm run --silent format

test-web: $(INSTALLED)
	$(WEB) npm run --silent test
