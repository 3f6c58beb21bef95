;; Threads share a weak table and set finalizers. What they keep must stay, and most of the rest must go.
(defvar *table* (make-hash-table :test 'eq :weakness :key))
(defvar *lock* (mp:make-lock))
(defvar *finalized* (list 0))

(defun note-finalized (object)
  (when (= (length object) 2) (mp:atomic-incf (car *finalized*))))

(defun work (id)
  (loop for i below 20000
        for key = (vector id i (make-string 20))
        do (mp:with-lock (*lock*) (setf (gethash key *table*) (make-list 8 :initial-element i)))
        when (zerop (mod i 10)) do (ext:set-finalizer (vector id i) #'note-finalized)
        when (zerop (mod i 5000)) do (ext:gc t)
        when (zerop (mod i 100)) collect key))

(let* ((threads (loop for id below 4 collect (mp:process-run-function "worker" #'work id)))
       (kept (mapcan #'mp:process-join threads)))
  (loop repeat 4 do (ext:gc t))
  (format t "kept ~a~%"
          (count-if (lambda (key) (equal (gethash key *table*) (make-list 8 :initial-element (aref key 1)))) kept))
  (format t "dropped #~:[f~;t~]~%" (< (loop for key being the hash-keys of *table* count key) 8000))
  (format t "finalized #~:[f~;t~]~%" (> (car *finalized*) 7000)))
