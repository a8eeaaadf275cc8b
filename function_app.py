from forewarn_control.hosts.functions import app as app
