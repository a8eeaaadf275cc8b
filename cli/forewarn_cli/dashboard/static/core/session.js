// Who is signed in, and the limits on input. These only decide what is offered.

export const session = { me: undefined };

// Null for one control plane, and "" for the overview of all. It lasts until the page is loaded
// anew, so nothing that was read from one context is ever sent to another.
export const context = new URLSearchParams(location.search).get("context");
export const showsAll = context === "";

export const limits = () => session.me?.limits ?? {};
export const choices = () => session.me?.choices ?? { steps: [], types: [] };
export const isOperator = () => session.me?.roles?.includes("Operator") ?? false;
