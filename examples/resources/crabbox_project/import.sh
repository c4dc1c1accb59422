terraform import crabbox_project.web web
