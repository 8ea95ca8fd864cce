import { useState } from "react";
import { useAccount } from "../lib/account.ts";
import { useSettled } from "../lib/useSettled.ts";
import { SearchField } from "../ui/SearchField.tsx";

/** The organisation that the operator has named, and the field for that. Another admin has only their own. */
export function useOrgField() {
  const { operator } = useAccount();
  const [typed, setTyped] = useState("");
  return {
    org: useSettled(typed.trim()),
    orgField: operator && <SearchField label="Organisation" value={typed} onChange={setTyped} />,
  };
}
