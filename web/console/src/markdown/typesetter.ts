import temml from "temml";
import "temml/dist/Temml-Local.css";
import "@fontsource/stix-two-math/latin-400.css";

/** Fills `element` with MathML, node by node and never as HTML. Returns false if the TeX is not valid. */
export function typeset(tex: string, element: HTMLElement, displayMode: boolean): boolean {
  try {
    temml.render(tex, element, { displayMode, throwOnError: true, maxSize: [20, 300] });
    return true;
  } catch {
    return false;
  }
}
