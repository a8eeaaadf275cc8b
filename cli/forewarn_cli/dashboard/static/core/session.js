// Who is signed in, and the limits on input. These only decide what is offered.

export const session = { me: undefined };

export const limits = () => session.me?.limits ?? {};
export const choices = () => session.me?.choices ?? { steps: [], types: [] };
export const isOperator = () => session.me?.roles.includes("Operator") ?? false;
