PYTHON_CLIENT := PYTHONPATH=clients/python $(BIN)/python -m generator

.PHONY: python-client check-python-client

check: check-python-client

python-client: $(INSTALLED) ## Generate the Python client's models, methods and sync half
	@$(PYTHON_CLIENT)

check-python-client: $(INSTALLED)
	$(PYTHON_CLIENT) --check
	cd clients/python && $(abspath $(BIN))/deptry anabranch_client
